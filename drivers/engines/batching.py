"""Engines and command lines take only so many things at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from shlex import quote
from typing import TypeVar

T = TypeVar("T")
_WORDS_A_COMMAND = 500


def batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def commands(program: str, words: Iterable[str]) -> list[str]:
    """As many calls of the program as it takes to pass all the words."""
    return [" ".join([program, *map(quote, some)]) for some in batches(list(words), _WORDS_A_COMMAND)]
