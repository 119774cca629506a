"""Figures large enough to be read across a room."""

from __future__ import annotations

from jobdeck.console.tui.widgets.lines import Line, Span

_HEIGHT = 5
_FONT = {
    "0": "### #.# #.# #.# ###", "1": ".#. ##. .#. .#. ###", "2": "### ..# ### #.. ###",
    "3": "### ..# .## ..# ###", "4": "#.# #.# ### ..# ..#", "5": "### #.. ### ..# ###",
    "6": "### #.. ### #.# ###", "7": "### ..# ..# ..# ..#", "8": "### #.# ### #.# ###",
    "9": "### #.# ### ..# ###", ".": ". . . . #", " ": ". . . . .", "k": "#.. #.# ##. #.# #.#",
    "M": "#...# ##.## #.#.# #...# #...#", "S": "### #.. ### ..# ###", "T": "### .#. .#. .#. .#.",
    "A": "### #.# ### #.# #.#", "L": "#.. #.. #.. #.. ###", "E": "### #.. ##. #.. ###",
}  # fmt: skip
_HALVES = {(False, False): " ", (True, False): "▀", (False, True): "▄", (True, True): "█"}


def _pixels(text: str) -> list[str]:
    return [".".join(_FONT[char].split()[row] for char in text) for row in range(_HEIGHT)]


def width_at(text: str, scale: int) -> int:
    return len(_pixels(text)[0]) * scale


def big(text: str, scale: int, look: str) -> list[Line]:
    """A pixel is `scale` columns wide and half as many rows high."""
    rows = [
        [pixel == "#" for pixel in row for _ in range(scale)] for row in _pixels(text) for _ in range(scale)
    ]
    rows += [[False] * len(rows[0])] * (len(rows) % 2)
    pairs = zip(rows[::2], rows[1::2], strict=True)
    return [[Span("".join(_HALVES[halves] for halves in zip(*pair, strict=True)), look)] for pair in pairs]


def shortened(count: int) -> str:
    """To two or three figures, and never rounded up."""
    if count < 1000:
        return str(count)
    size, suffix = (10**6, "M") if count >= 10**6 else (1000, "k")
    whole, tenths = divmod(count * 10 // size, 10)
    return f"{whole}.{tenths}{suffix}" if whole < 10 else f"{whole}{suffix}"
