"""A frame with its labels set into the border."""

from __future__ import annotations

from collections.abc import Sequence

from jobdeck.console.tui.widgets.lines import Line, Span, block, fit, middle, paragraph, width_of

MARGIN = 4  # the columns that border and padding take


def panel(
    title: str | Line,
    body: Sequence[Line],
    width: int,
    height: int,
    note: Line | None = None,
    footer: Line | None = None,
    look: str = "border",
    padded: bool = True,
    thumb: range = range(0),
) -> list[Line]:
    """`note` stands at the top right. `thumb` has the rows of the body on which the scroll bar shows."""
    if height < 2 or width < 6:
        return block([], width, height)
    pad = " " * padded
    left, right, bar = Span(f"│{pad}", look), Span(f"{pad}│", look), Span(f"{pad}┃", "muted")
    inside = block(body, width - 2 - 2 * padded, height - 2)
    return [
        _edge("╭╮", [Span(title, "bold")] if isinstance(title, str) else title, note or [], width, look),
        *([left, *line, bar if row in thumb else right] for row, line in enumerate(inside)),
        _edge("╰╯", footer or [], [], width, look),
    ]


def _edge(corners: str, left: Line, right: Line, width: int, look: str) -> Line:
    left = [Span(" "), *fit(left, min(width_of(left), width - 6)), Span(" ")] if width_of(left) else []
    right = [Span(" "), *right, Span(" ")] if 0 < width_of(right) <= width - 7 - width_of(left) else []
    rule = Span("─" * (width - 4 - width_of(left) - width_of(right)), look)
    return [Span(f"{corners[0]}─", look), *left, rule, *right, Span(f"─{corners[1]}", look)]


def notice(width: int, height: int, headline: str, *advice: str, look: str = "bold") -> list[Line]:
    """Fills a space that has nothing else to show."""
    lines = paragraph(headline, width - 2, look)
    lines += [[]] * (bool(advice) and height > len(advice) + 2)
    return middle(
        [*lines, *(line for text in advice for line in paragraph(text, width - 2, "muted"))], width, height
    )


def notice_panel(title: str, width: int, height: int, *words: str, look: str = "bold") -> list[Line]:
    """A headline and any advice, in a frame. With no words it is blank, as while an answer is awaited."""
    body = notice(width - MARGIN, height - 2, *words, look=look) if words else []
    return panel(title, body, width, height)


def thumb_of(top: float, shown: float, total: float, height: int) -> range:
    if total <= shown:
        return range(0)
    size = max(1, round(height * shown / total))
    start = round((height - size) * min(1.0, max(0.0, top / (total - shown))))
    return range(start, start + size)
