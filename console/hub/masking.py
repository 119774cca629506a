"""Hides environment values that look like secrets."""

from __future__ import annotations

import re

_SECRET_NAME = re.compile(
    r"secret|token|passw|passphrase|credential|auth|apikey|(^|_)(key|pass|pwd)s?($|_)", re.I
)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)[^/\s@]+@")
_MASK = "********"


def masked(environment: dict[str, str], everything: bool = False) -> dict[str, str]:
    return {
        name: _MASK if everything or _SECRET_NAME.search(name) else _URL_PASSWORD.sub(rf"\1{_MASK}@", value)
        for name, value in environment.items()
    }


def unmasked(edited: dict[str, str], original: dict[str, str]) -> dict[str, str]:
    """For a clone: a value that is still as it was shown gets the real one back."""
    shown = masked(original)
    return {name: original[name] if shown.get(name) == value else value for name, value in edited.items()}
