"""One node on each link, set up the same way for the conformance suite and the benchmarks.

A rig is a context manager made from a `Deck`, and keeps all its files under `deck.folder`. It has:
- `node`, the node's name;
- `pool(**options)`, its entry for the config;
- `cut()`, which breaks the link once, as a real fault would, and lets it come back by itself.
"""

from importlib import import_module

LINKS = ("local", "ssh", "redis")


def make_rig(link, deck):
    return import_module(f"tests.rigs.{link}").Rig(deck)
