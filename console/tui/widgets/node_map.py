"""A heat map whose tiles are as large as the number of nodes allows."""

from __future__ import annotations

import math
from typing import NamedTuple

from jobdeck.console.text import plural
from jobdeck.console.tui.widgets.lines import Line, Span, beside, fit, joined, spread, tinted
from jobdeck.console.tui.widgets.meters import gauge, heat, mark_of, percent, state_label
from jobdeck.console.tui.widgets.panel import MARGIN, panel
from jobdeck.drivers.agent.frames import Message

METRICS = ("cpu", "memory", "slots")
_SHADES = "▁▂▃▄▅▆▇"
_CARD_HEIGHT = 5


class Tile(NamedTuple):
    width: int
    height: int


def key_of(node: Message) -> str:
    return f"{node['pool']}/{node['name']}"


def share_of(node: Message, metric: str) -> float | None:
    used, whole = {
        "cpu": (node["cpu_percent"], 100),
        "memory": (node["memory_used"], node["memory"]),
        "slots": (node["cpus_used"], node["cpus"]),
    }[metric]
    return None if used is None or not whole else used / whole


def choose_tile(nodes: list[Message], width: int, height: int) -> Tile:
    name = min(16, max((len(node["name"]) for node in nodes), default=0))
    across = max(1, min(len(nodes), width // 19))
    across = math.ceil(len(nodes) / math.ceil(len(nodes) / across)) if nodes else 1
    sizes = (
        Tile(min(60, width // across), _CARD_HEIGHT),
        Tile(name + 8, 2),
        Tile(name + 8, 1),
        Tile(name + 1, 1),
        Tile(5, 2),
        Tile(3, 1),
        Tile(2, 1),
    )
    return next(
        (tile for tile in sizes if tile.width <= width and rows_needed(nodes, tile, width) <= height),
        Tile(1, 1),
    )


def rows_needed(nodes: list[Message], tile: Tile, width: int) -> int:
    return math.ceil(len(nodes) / max(1, width // tile.width)) * tile.height


def node_map(
    nodes: list[Message], metric: str, width: int, height: int, selected: str | None = None
) -> list[Line]:
    tile = choose_tile(nodes, width, height)
    across = max(1, width // tile.width)
    tiles = [
        [
            tinted(line, click=("select", key_of(node)))
            for line in _tile(node, metric, tile, key_of(node) == selected)
        ]
        for node in nodes[: across * height]
    ]
    lines = [
        line for start in range(0, len(tiles), across) for line in beside(*tiles[start : start + across])
    ]
    return lines[:-1] if tile.height == 2 else lines


def legend(metric: str) -> Line:
    scale = [Span(shade, heat(step / len(_SHADES))) for step, shade in enumerate(_SHADES)]
    return joined(
        [[Span(f"{metric} 0 ", "muted"), *scale, Span(" 100%", "muted")], state_label("unreachable")]
    )


def _tile(node: Message, metric: str, tile: Tile, selected: bool) -> list[Line]:
    if tile.height == _CARD_HEIGHT:
        return _card(node, tile.width, selected)
    share = share_of(node, metric) if node["state"] == "up" else None
    glyph, look = mark_of(node["state"])
    size = max(1, tile.width - 1)
    if tile.width <= 3:
        text = glyph.ljust(size) if share is None else _SHADES[min(6, int(share * 7))] * size
        look = look if share is None else heat(share)
        line = [Span("◆" * size, "text bold") if selected else Span(text, f"{look} bold")]
    else:
        figure = Span(glyph if share is None else percent(100 * share))
        name = Span(("▌" if selected else " ") * (size > len(node["name"])) + node["name"])
        line = (
            spread([name], [figure, Span(" ")], size) if size > len(node["name"]) + 5 else fit([name], size)
        )
        line = fit([figure], size, right=True) if size < min(16, len(node["name"])) else line
        paper = f"{look} bold on:surface" if share is None else f"background on:{heat(share)}"
        line = tinted(line, "text bold underline on:cursor" if selected else paper)
    return [fit(line, tile.width), *[[Span(" " * tile.width)]] * (tile.height - 1)]


def _card(node: Message, width: int, selected: bool) -> list[Line]:
    body = []
    for metric in METRICS:
        share = share_of(node, metric)
        figure = f"{node['cpus_used']}/{node['cpus']}" if metric == "slots" else percent(100 * (share or 0))
        label = metric.ljust(7) if width >= 26 else f"{metric.replace('memory', 'mem')[:4]:<5}"
        if share is not None:
            body.append(
                [Span(label, "muted"), *gauge(share, width - MARGIN - len(label) - 6), Span(figure.rjust(6))]
            )
    glyph, look = mark_of(node["state"])
    if node["cpu_percent"] is None:
        body = [state_label(node["state"]), [Span(node["reason"] or "", "muted")]]
    title = [Span(f"{glyph} ", look), Span(node["name"], "bold")]
    note = Span(plural(node["jobs"], "job") if node["state"] == "up" else node["state"], "muted")
    return panel(title, body, width, _CARD_HEIGHT, [note], look="accent" if selected else "border")
