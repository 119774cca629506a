"""From keys to commands, and back for hints."""

from __future__ import annotations

from collections.abc import Iterable

from textual.events import Key

from jobdeck.console.preferences import COMMANDS, Preferences
from jobdeck.console.tui.widgets.lines import Line, Span

_SHORT_NAMES = {
    "escape": "esc",
    "left": "←",
    "right": "→",
    "up": "↑",
    "down": "↓",
    "pageup": "pgup",
    "pagedown": "pgdn",
}


def name_of(event: Key) -> str:
    """As the config writes it: `?` and not `question_mark`."""
    modified = event.key.startswith(("alt+", "ctrl+"))
    typed = event.character if event.is_printable and not modified else None
    return "space" if typed == " " else typed or event.key


def short_name(key: str) -> str:
    modifier, plus, name = key.rpartition("+")
    return f"{modifier}{plus}{_SHORT_NAMES.get(name, name)}".replace("ctrl+", "^")


def key_hint(key: str, label: str, *click: object) -> Line:
    return [Span(short_name(key), "accent bold", click or None), Span(f" {label}", "muted", click or None)]


class Keymap:
    def __init__(self, preferences: Preferences) -> None:
        self.keys_of = preferences.keys_of
        self._commands = {
            (place, key): name
            for name, command in COMMANDS.items()
            for place in command.places
            for key in preferences.keys_of(name)
        }

    def command(self, place: str, key: str) -> str | None:
        return self._commands.get((place, key))

    def key(self, command: str) -> str:
        """Empty if the config has left it without one."""
        return short_name(next(iter(self.keys_of(command)), ""))

    def hints(self, labelled: Iterable[tuple[str, str]]) -> list[Line]:
        return [key_hint(self.key(name), label, name) for name, label in labelled if self.keys_of(name)]
