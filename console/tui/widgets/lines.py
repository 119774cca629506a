"""Lines of styled text, and how they are put together. Nothing here is ever parsed as markup."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from itertools import groupby, zip_longest
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.style import Style

from jobdeck.console.text import printable

Click = tuple[object, ...]  # the name of a command, then its arguments


class _Span(NamedTuple):
    text: str
    look: str | Style
    click: Click | None


class Span(_Span):
    """Whatever the text holds, it cannot reach the terminal as a control code."""

    __slots__ = ()

    def __new__(cls, text: str, look: str | Style = "", click: Click | None = None) -> Span:
        return tuple.__new__(cls, (printable(text), look, click))


Line = list[Span]


def width_of(line: Line) -> int:
    return sum(cell_len(span.text) for span in line)


def plain(line: Line) -> str:
    return "".join(span.text for span in line)


def fit(line: Line, width: int, right: bool = False) -> Line:
    """Exactly that wide: padded, or cut with an ellipsis."""
    spare = width - width_of(line)
    if spare < 0:
        kept = crop(line, 0, width - 1)
        return [*kept, Span("…", (kept or line)[-1].look)] if width > 0 else []
    if not spare:
        return line
    return [Span(" " * spare), *line] if right else [*line, Span(" " * spare)]


def crop(line: Line, start: int, end: int) -> Line:
    """A wide character that is cut in two becomes a space."""
    kept, position = [], 0
    for span in line:
        size = cell_len(span.text)
        if position >= end:
            break
        if start <= position and position + size <= end:
            kept.append(span)
        elif position + size > start:
            text = set_cell_size(span.text, min(size, end - position))
            skipped = max(0, start - position)
            head = set_cell_size(text, skipped)
            rest = text[len(head) :] if text.startswith(head) else " " + text[len(head) :]
            kept.append(Span(rest, span.look, span.click))
        position += size
    return kept


def spread(left: Line, right: Line, width: int) -> Line:
    """The right part gives way first."""
    room = width - width_of(left)
    return [*left, *fit([Span(" "), *right], room, right=True)] if room > 4 else fit(left, width)


def centre(line: Line, width: int) -> Line:
    return fit([Span(" " * max(0, (width - width_of(line)) // 2)), *line], width)


def joined(parts: Iterable[Line], separator: str = "  ", width: int | None = None) -> Line:
    """With `width`, only as many parts as fit whole."""
    line: Line = []
    for part in parts:
        longer = [*line, Span(separator, "muted"), *part] if line and part else [*line, *part]
        if width is not None and width_of(longer) > width:
            break
        line = longer
    return line


def flowed(parts: Iterable[Line], width: int) -> list[Line]:
    """On as many lines as it takes."""
    lines: list[Line] = []
    for part in parts:
        if lines and width_of(longer := joined([lines[-1], part])) <= width:
            lines[-1] = longer
        else:
            lines.append(part)
    return lines


def from_cells(cells: Iterable[tuple[str, str]]) -> Line:
    """Of glyphs with their looks. Neighbours that look alike share a span."""
    runs = groupby(cells, lambda cell: cell[1])
    return [Span("".join(glyph for glyph, _ in run), look) for look, run in runs]


def tinted(line: Line, look: str = "", click: Click | None = None) -> Line:
    """Each span's own look and click come first."""
    return [
        Span(text, f"{own} {look}" if look and isinstance(own, str) else own, own_click or click)
        for text, own, own_click in line
    ]


def faded(lines: list[Line], look: str = "border") -> list[Line]:
    return [[Span(plain(line), look)] for line in lines]


def paragraph(text: str, width: int, look: str = "") -> list[Line]:
    rows = textwrap.wrap(printable(text), max(1, width), break_on_hyphens=False)
    return [piece for row in rows for piece in hard_wrap([Span(row, look)], width)]


def hard_wrap(line: Line, width: int) -> list[Line]:
    rows: list[Line] = [[]]
    room = width = max(2, width)
    for text, look, click in line:
        while (size := cell_len(text)) > room:
            head = set_cell_size(text, room)
            head = head if text.startswith(head) else head[:-1]
            rows[-1].append(Span(head, look, click))
            rows.append([])
            text, room = text[len(head) :], width
        rows[-1].append(Span(text, look, click))
        room -= size
    return rows


def block(lines: Sequence[Line], width: int, height: int) -> list[Line]:
    """Exactly that size."""
    height = max(0, height)
    return [fit(line, width) for line in lines[:height]] + [[Span(" " * width)]] * (height - len(lines))


def middle(lines: Sequence[Line], width: int, height: int) -> list[Line]:
    above: list[Line] = [[]] * max(0, (height - len(lines)) // 2)
    return block([*above, *(centre(line, width) for line in lines)], width, height)


def beside(*blocks: list[Line]) -> list[Line]:
    return [[span for line in row for span in line or ()] for row in zip_longest(*blocks)]


def shares(total: int, *weights: float) -> list[int]:
    """Whole parts that add up to `total`."""
    edges = [round(total * sum(weights[:count]) / sum(weights)) for count in range(len(weights) + 1)]
    return [edges[index + 1] - edges[index] for index in range(len(weights))]


def overlay(lines: list[Line], box: list[Line], left: int, top: int) -> list[Line]:
    covered = list(lines)
    for row, line in enumerate(box, top):
        if 0 <= row < len(lines):
            under = lines[row]
            covered[row] = [
                *crop(under, 0, left),
                *line,
                *crop(under, left + width_of(line), width_of(under)),
            ]
    return covered
