"""States, sparklines and bars. Colour means state, and a glyph always says the same."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

from jobdeck.console.states import ENDED, STATES
from jobdeck.console.tui.themes import HEAT_STEPS
from jobdeck.console.tui.widgets.lines import Line, Span, from_cells, shares
from jobdeck.drivers.units import format_size

_BLOCKS = "▁▂▃▄▅▆▇"  # none is full, so that rows stay apart
_MARKS = {
    "queued": ("◌", "queued"),
    "held": ("‖", "held"),
    "starting": ("◔", "running"),
    "running": ("●", "running"),
    "frozen": ("‖", "held"),
    "stopping": ("▼", "warning"),
    "succeeded": ("✓", "succeeded"),
    "failed": ("✗", "failed"),
    "killed": ("⊘", "muted"),
    "skipped": ("↷", "muted"),
    "up": ("●", "running"),
    "connecting": ("◌", "queued"),
    "unreachable": ("✗", "failed"),
    "draining": ("▼", "held"),
    "quarantined": ("⊘", "warning"),
}
_FOREMOST = ("running", "queued", "failed", "unknown", "held", "frozen")
COUNT_ORDER = (*_FOREMOST, *(state for state in STATES if state not in _FOREMOST))


def mark_of(state: str) -> tuple[str, str]:
    """The glyph and the look of a job's or a node's state."""
    return _MARKS.get(state, ("?", "warning"))


def state_label(state: str) -> Line:
    glyph, look = mark_of(state)
    return [Span(f"{glyph} {state}", look)]


def count_labels(
    counts: dict[str, int], words: bool = True, states: Sequence[str] = COUNT_ORDER
) -> list[Line]:
    return [
        [Span(f"{mark_of(state)[0]} {counts[state]:,}" + f" {state}" * words, mark_of(state)[1])]
        for state in states
        if counts.get(state)
    ]


def heat(share: float) -> str:
    return f"heat{max(0, min(HEAT_STEPS - 1, int(share * HEAT_STEPS)))}"


def block_of(share: float) -> str:
    return _BLOCKS[min(len(_BLOCKS) - 1, int(share * len(_BLOCKS)))]


def sparkline(values: Sequence[float], width: int, full: float, zoom: float = 4) -> Line:
    """The newest values, at the right. Colour is the share of `full`; low ones are drawn up to `zoom` times
    as high, so that their shape shows.
    """
    shown = list(values)[-width:]
    full = full or 1
    top = max([full / zoom, *shown])
    cells = ((block_of(value / top), heat(value / full) if value >= 0.5 else "border") for value in shown)
    return [Span(" " * (width - len(shown))), *from_cells(cells)]


def gauge(share: float, width: int) -> Line:
    lit = max(0, min(width, math.ceil(share * width - 0.2)))
    return [*(Span("■", heat(cell / width)) for cell in range(lit)), Span("·" * (width - lit), "border")]


def done_share(counts: dict[str, int]) -> float:
    return sum(counts.get(state, 0) for state in ENDED) / max(1, sum(counts.values()))


def progress_bar(counts: dict[str, int], width: int, full: str = "━", empty: str = "─") -> Line:
    """Each kind of outcome in its colour. One failure among thousands still gets a cell."""
    parts = {
        "succeeded": counts.get("succeeded", 0),
        "failed": counts.get("failed", 0),
        "muted": counts.get("killed", 0) + counts.get("skipped", 0),
        "running": counts.get("running", 0),
    }
    parts["border"] = sum(counts.values()) - sum(parts.values())
    present = {look: count for look, count in parts.items() if count} or {"border": 1}
    sizes = shares(max(0, width - len(present)), *present.values())
    return [
        Span((empty if look in ("border", "running") else full) * (size + 1), look)
        for look, size in zip(present, sizes, strict=True)
    ]


def percent(value: float) -> str:
    return f"{value:.0f}%" if value < 9999.5 else f"{value / 1000:.0f}k%"


def rate(bytes_a_second: float) -> str:
    return f"{format_size(bytes_a_second)}/s"


def clock(seconds: float, now: float) -> str:
    return time.strftime("%H:%M:%S" if abs(now - seconds) < 86400 else "%b %d %H:%M", time.localtime(seconds))
