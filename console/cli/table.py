"""Plain tables for a terminal or a pipe."""

from __future__ import annotations

import os
import sys

from jobdeck.console.text import printable
from jobdeck.drivers.units import format_duration, format_size

_STATE_COLOURS = {
    "running": 32, "up": 32, "succeeded": 36, "starting": 32, "held": 33, "frozen": 33, "stopping": 33,
    "draining": 33, "connecting": 33, "failed": 31, "unreachable": 31, "quarantined": 31, "unknown": 35,
    "ok": 32, "PROBLEM": 31,
}  # fmt: skip


def duration(seconds: float | None) -> str | None:
    return None if seconds is None else format_duration(seconds)


def size(count: int | None) -> str | None:
    return None if count is None else format_size(count)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from unicodedata import combining, east_asian_width

    return sum(0 if combining(char) else 2 if east_asian_width(char) in "WF" else 1 for char in text)


class Table:
    """Rows may come in several lots. A heading that starts with > is aligned to the right."""

    def __init__(self, *headings: str) -> None:
        self._right = [heading.startswith(">") for heading in headings]
        self._headings: list[str] | None = [heading.lstrip(">") for heading in headings]
        self._widths = [len(heading) for heading in self._headings]
        coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        self._state_column = self._headings.index("STATE") if coloured and "STATE" in headings else None

    def print(self, rows: list[list[object]]) -> None:
        lines = [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows]
        if self._headings:
            lines.insert(0, self._headings)
            self._headings = None
        for column, cells in enumerate(zip(*lines, strict=True)):
            self._widths[column] = max(self._widths[column], *map(_width, cells))
        sys.stdout.write("".join(map(self._format, lines)))

    def _format(self, cells: list[str]) -> str:
        parts = []
        for column, cell in enumerate(cells):
            padding = " " * (self._widths[column] - _width(cell))
            if column == self._state_column and cell in _STATE_COLOURS:
                cell = f"\x1b[{_STATE_COLOURS[cell]}m{cell}\x1b[0m"
            parts.append(padding + cell if self._right[column] else cell + padding)
        return "  ".join(parts).rstrip() + "\n"
