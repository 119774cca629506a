"""Stacked area charts in braille, with axes, a legend and a limit."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from jobdeck.console.tui.widgets.lines import Line, Span, flowed, from_cells, overlay, width_of
from jobdeck.console.tui.widgets.meters import heat
from jobdeck.console.tui.widgets.panel import MARGIN, panel
from jobdeck.drivers.units import format_duration

# The dots of a cell's left and right half, filled from below to a height of 0 to 4.
_LEFT, _RIGHT = (0, 0x40, 0x44, 0x46, 0x47), (0, 0x80, 0xA0, 0xB0, 0xB8)
_STEPS = {
    1000: [step * scale for scale in (1, 10, 100) for step in (1, 2, 3, 4, 6, 8)],
    1024: sorted(step << shift for shift in range(9) for step in (2, 3)),
}


class Layer(NamedTuple):
    label: str
    look: str | None  # None shades it by height
    values: Sequence[float]


class Unit(NamedTuple):
    format: Callable[[float], str]
    least: float  # the scale reaches at least this
    base: int = 1000


class Chart(NamedTuple):
    title: str
    unit: Unit
    times: Sequence[float]  # each value holds from the time before it up to its own
    layers: list[Layer]
    start: float
    end: float
    live: bool = True  # times are told back from now, and not from the start
    limit: tuple[str, float] | None = None
    cursor: int | None = None  # the sample that is being looked at
    begins: float = 0.0  # nothing is known before this


def chart_panel(chart: Chart, width: int, height: int) -> list[Line]:
    totals = [sum(values) for values in zip(*(layer.values for layer in chart.layers), strict=True)]
    show = chart.unit.format
    index = -1 if chart.cursor is None else chart.cursor
    title, note = [Span(chart.title, "bold")], []
    if totals:
        title.append(Span(f" {show(totals[index])}", "accent"))
        note = [Span(f"peak {show(max(totals))}", "muted")]
    entries = (
        [Span("■ ", layer.look or "heat5"), Span(layer.label, "muted")]
        for layer in chart.layers
        if layer.label
    )
    *above, last = flowed(entries, width - 6)[: max(1, (height - 2) // 4)] or [[]]
    body = _plot(chart, totals, width - MARGIN, height - 2 - len(above))
    return panel(title, [*body, *([Span(" "), *line] for line in above)], width, height, note, last)


def round_up(value: float, base: int) -> float:
    """To a number that reads well on an axis, as does its half."""
    magnitude = base ** max(0, math.floor(math.log(max(value, 1), base)))
    steps = _STEPS[base]
    return float(next((step * magnitude for step in steps if step * magnitude >= value), base * magnitude))


def _plot(chart: Chart, totals: list[float], width: int, height: int) -> list[Line]:
    rows = height - (height >= 4)
    highest = max([chart.unit.least, *totals, chart.limit[1] if chart.limit else 0])
    # A few percent of noise above a round figure is not worth half of the chart.
    top = round_up(highest / 1.04, chart.unit.base)
    labels = {0: chart.unit.format(top), rows - 1: "0"} if rows > 1 else {0: chart.unit.format(top)}
    if rows >= 5:
        labels[rows // 2] = chart.unit.format(top * (rows - rows // 2 - rows % 2 / 2) / rows)
    gutter = max(5, *map(len, labels.values()))
    columns = width - gutter - 1
    if rows < 1 or columns < 4:
        return []
    area = _area(chart, totals, top, columns, rows)
    lines = [
        [
            Span(labels.get(row, "").rjust(gutter), "muted"),
            Span("┤" if row in labels else "│", "border"),
            *line,
        ]
        for row, line in enumerate(area)
    ]
    if chart.limit:
        label = [Span(f"{chart.limit[0]} {chart.unit.format(chart.limit[1])} ", "warning")]
        if width_of(label) < columns:
            lines = overlay(lines, [label], gutter + 1, _row_of(chart.limit[1], top, rows))
    return [
        *lines,
        [Span(" " * (gutter + 1) + time_axis(chart.start, chart.end, chart.live, columns), "muted")],
    ]


def _row_of(value: float, top: float, rows: int) -> int:
    return max(0, rows - max(1, math.ceil(value / top * rows)))


def _peaks(chart: Chart, totals: list[float], count: int) -> list[int | None]:
    """For each of `count` equal spans of time its highest sample, so that no peak is lost."""
    step = (chart.end - chart.start) / count
    chosen: list[int | None] = []
    for column in range(count):
        start = chart.start + column * step
        first = bisect_right(chart.times, start)
        last = min(bisect_left(chart.times, start + step), len(totals) - 1)
        known = first <= last and start + step > chart.begins
        chosen.append(max(range(first, last + 1), key=totals.__getitem__) if known else None)
    return chosen


def _area(chart: Chart, totals: list[float], top: float, columns: int, rows: int) -> list[Line]:
    peaks = _peaks(chart, totals, 2 * columns)
    scale = 4 * rows / top
    dots = [0 if index is None else max(1, round(totals[index] * scale)) for index in peaks]
    stacks = {
        index: list(accumulate(layer.values[index] * scale for layer in chart.layers))
        for index in set(peaks)
        if index is not None
    }
    span = max(chart.end - chart.start, 1e-9)
    cursor = None
    if chart.cursor is not None:
        cursor = min(columns - 1, int((chart.times[chart.cursor] - chart.start) / span * columns))
    limit_row = _row_of(chart.limit[1], top, rows) if chart.limit else None
    lines = []
    for row in range(rows):
        floor = 4 * (rows - 1 - row)
        cells = []
        for column in range(columns):
            left, right = dots[2 * column] - floor, dots[2 * column + 1] - floor
            index = peaks[2 * column + (right > left)]
            if index is None or max(left, right) <= 0:
                glyph, look = ("╌", "warning") if row == limit_row else (" ", "")
            else:
                glyph = chr(0x2800 + _LEFT[max(0, min(4, left))] + _RIGHT[max(0, min(4, right))])
                stack = stacks[index]
                layer = chart.layers[
                    bisect_left(stack, min(stack[-1], (floor + min(floor + 4, stack[-1])) / 2))
                ]
                look = (layer.look or heat(1 - (row + 0.5) / rows)) if stack[-1] else "border"
            cells.append(
                ("┊" if glyph == " " else glyph, "text on:cursor") if column == cursor else (glyph, look)
            )
        lines.append(from_cells(cells))
    return lines


def time_axis(start: float, end: float, live: bool, width: int) -> str:
    def label(share: float) -> str:
        if not live:
            return format_duration(start + (end - start) * share)
        return f"-{format_duration((end - start) * (1 - share))}" if share < 1 else "now"

    text = ""
    parts = 4 if width > 70 else 2 if width > 30 else 1
    for part in range(parts + 1):
        word = label(part / parts)
        text = text.ljust(round((width - len(word)) * part / parts)) + word
    return text
