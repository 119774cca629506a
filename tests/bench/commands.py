"""Whole commands beside a bare Python, and the time from submit to start beside HyperQueue."""

import contextlib
import time

from jobdeck.console.client import Client
from tests.bench.hyperqueue import hyperqueue
from tests.bench.measuring import VENV, fresh_deck, in_pairs, process_seconds, say

COMMANDS = (("ls", "--limit", "50"), ("show", "1"), ("run", "--hold", "--", "true"))
PAIRS = 41


def timer(deck, words):
    return lambda: process_seconds([deck.command, *words], deck.environment)


def main():
    with fresh_deck() as deck:
        deck.cli("run", "--wait", "--array", "1-100", "true")
        for words in COMMANDS:
            bare = lambda: process_seconds([str(VENV / "bin/python"), "-c", "pass"])  # noqa: E731
            ours, theirs, ratio = in_pairs(timer(deck, words), bare, PAIRS)
            say(
                f"jobdeck {' '.join(words)}",
                f"{ours * 1e3:.1f} ms; bare Python {theirs * 1e3:.1f} ms",
                ratio,
                "at most 4x",
            )
        stamp = deck.work / "stamp"
        command = ["sh", "-c", 'exec date +%s.%N > "$0"', str(stamp)]
        with contextlib.closing(Client.join(deck.endpoint())) as client, hyperqueue(2) as peer:

            def jobdeck_delay():
                began = time.time()
                job = client.call("submit", jobs=[{"command": command}], context=context)["first"]
                client.call("wait", selector=[str(job)])
                return float(stamp.read_text()) - began

            def peer_delay():
                peer(1, *command)
                return float(stamp.read_text()) - peer.submitted_at

            context = client.endpoint.submit_context()
            ours, theirs, ratio = in_pairs(jobdeck_delay, peer_delay, 11)
        say(
            "submit until the job reads the clock",
            f"{ours * 1e3:.1f} ms; HyperQueue {theirs * 1e3:.1f} ms",
            ratio,
            "at most 0.5x",
        )
