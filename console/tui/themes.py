"""Loads themes, and turns the names of roles into styles."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal

from rich.style import Style
from textual.color import Color, ColorParseError, Gradient

from jobdeck import themes
from jobdeck.console import yamlfile
from jobdeck.console.errors import JobdeckError

HEAT_STEPS = 10
SERIES = 6

Role = Literal[
    "background", "surface", "cursor", "border", "muted", "text", "accent",
    "running", "queued", "held", "succeeded", "failed", "warning",
]  # fmt: skip
_ATTRIBUTES = ("bold", "italic", "underline", "reverse")
_WITHOUT_COLOUR = {
    "muted": "dim",
    "border": "dim",
    "accent": "bold",
    "failed": "bold",
    "on:cursor": "reverse",
    **{f"on:{role}": "reverse" for role in ("accent", "failed", "warning", "held")},
}


def _parse_colour(text: str) -> str:
    try:
        return Color.parse(text).hex6
    except ColorParseError:
        raise ValueError(f'{text!r} is not a colour; write it like "#7aa9f7" or orange') from None


Colour = Annotated[str, _parse_colour]


@dataclass(frozen=True, kw_only=True)
class Theme:
    """What it leaves out comes from the built-in `dark` or `light`."""

    dark: bool = True
    colors: dict[Role, Colour] = field(default_factory=dict)
    series: list[Colour] = field(default_factory=list)  # of the processes in a chart
    heat: list[Colour] = field(default_factory=list)  # from idle to busy


def load_themes(own_folder: Path) -> tuple[dict[str, Theme], list[str]]:
    """By name, and a message for each file that is broken."""
    built_in = {
        path.stem: yamlfile.load(path, Theme) for path in sorted(Path(themes.__file__).parent.glob("*.yaml"))
    }
    loaded, problems = dict(built_in), []
    for path in sorted(own_folder.glob("*.yaml")):
        try:
            theme = yamlfile.load(path, Theme)
        except JobdeckError as error:
            problems.append(str(error))
            continue
        base = built_in["dark" if theme.dark else "light"]
        loaded[path.stem] = replace(
            theme,
            colors=base.colors | theme.colors,
            series=theme.series or base.series,
            heat=theme.heat or base.heat,
        )
    return loaded, problems


class Palette:
    """A look is words such as `failed bold on:cursor`: roles, `seriesN`, `heatN` and attributes."""

    def __init__(self, theme: Theme, coloured: bool = True) -> None:
        self._coloured = coloured
        self.colours: dict[str, str] = {str(role): colour for role, colour in theme.colors.items()}
        self.colours |= {f"series{n}": theme.series[n % len(theme.series)] for n in range(SERIES)}
        heat = Gradient.from_colors(*theme.heat, *theme.heat[: 2 - min(2, len(theme.heat))])
        self.colours |= {f"heat{n}": heat.get_color(n / (HEAT_STEPS - 1)).hex6 for n in range(HEAT_STEPS)}
        self.style = functools.lru_cache(2048)(self._style)

    def _style(self, look: str | Style) -> Style:
        if isinstance(look, Style):  # from a job's output
            return self.style("") + (look if self._coloured else look.without_color)
        words = look.split()
        attributes = [word for word in words if word in _ATTRIBUTES]
        if not self._coloured:
            attributes += (_WITHOUT_COLOUR[word] for word in words if word in _WITHOUT_COLOUR)
            return Style.parse(" ".join(attributes))
        ink = next((word for word in words if word in self.colours), "text")
        paper = next((word[3:] for word in words if word.startswith("on:")), "background")
        return Style.parse(" ".join([*attributes, self.colours[ink], "on", self.colours[paper]]))
