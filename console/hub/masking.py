"""Keeps secrets out of what is shown: environment values, and a command's arguments."""

from __future__ import annotations

import re

_SECRET_NAME = re.compile(
    r"secret|token|passw|passphrase|credential|auth|apikey|(^|_)(key|pass|pwd)s?($|_)", re.I
)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)[^/\s@]+@")
_MASK = "********"


def program_of(command: str | list[str]) -> str:
    """The first word of shell text may set a variable, and watchers see names but no arguments."""
    program = command.split()[0] if isinstance(command, str) else command[0]
    return "sh" if "=" in program else program


def masked(environment: dict[str, str], everything: bool = False) -> dict[str, str]:
    return {
        name: _MASK if everything or _SECRET_NAME.search(name) else _URL_PASSWORD.sub(rf"\1{_MASK}@", value)
        for name, value in environment.items()
    }


def unmasked(edited: dict[str, str], original: dict[str, str]) -> dict[str, str]:
    """For a clone: a value that is still as it was shown gets the real one back."""
    shown = masked(original)
    return {name: original[name] if shown.get(name) == value else value for name, value in edited.items()}
