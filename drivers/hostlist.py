"""Expands host patterns such as `gpu[01-16,20]`."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Callable
from fnmatch import fnmatchcase

MAX_HOSTS = 100_000


def expand(pattern: str) -> list[str]:
    """Brackets with anything but numbers in them, as around an IPv6 address, stay as they are."""
    pieces = re.split(r"\[([0-9]{1,9}(?:-[0-9]{1,9})?(?:, ?[0-9]{1,9}(?:-[0-9]{1,9})?)*)\]", pattern)
    groups = [[_span(span, pattern) for span in piece.split(",")] for piece in pieces[1::2]]
    if math.prod(sum(len(numbers) for numbers, _ in group) for group in groups) > MAX_HOSTS:
        raise ValueError(f"{pattern!r} names more than the limit of {MAX_HOSTS:,} hosts")
    choices = [[piece] for piece in pieces]
    choices[1::2] = [
        [f"{number:0{width}}" for numbers, width in group for number in numbers] for group in groups
    ]
    return ["".join(parts) for parts in itertools.product(*choices)]


@functools.lru_cache(256)
def _matcher(pattern: str) -> Callable[[str], bool]:
    try:
        names = {pattern, *expand(pattern)}
    except ValueError:
        names = {pattern}
    globs = [name for name in names - {pattern} or names if re.search(r"[*?\[]", name)]
    return lambda host: host in names or any(fnmatchcase(host, glob) for glob in globs)


def matches(host: str, pattern: str) -> bool:
    """The pattern may have both ranges and globs."""
    return host == pattern or _matcher(pattern)(host)


def _span(text: str, pattern: str) -> tuple[range, int]:
    low, _, high = text.strip().partition("-")
    if int(high or low) < int(low):
        raise ValueError(f"the range {text} in {pattern!r} runs backwards")
    return range(int(low), int(high or low) + 1), len(low)


def fold(names: list[str]) -> str:
    """The other way round: `gpu01`, `gpu02` and `big` become `gpu[01-02],big`."""
    spans: dict[tuple[str, str], list[list[str]]] = {}
    for name in sorted(names, key=lambda name: (len(name), name)):
        match = re.fullmatch(r"(.*?)([0-9]{1,9})([^0-9]*)", name)
        if match is None:
            spans[name, "\0"] = []  # apart from any names that continue with a number
            continue
        group = spans.setdefault((match[1], match[3]), [])
        if group and f"{int(group[-1][1]) + 1:0{len(group[-1][0])}}" == match[2]:
            group[-1][1] = match[2]
        else:
            group.append([match[2], match[2]])
    folded = []
    for (before, after), group in spans.items():
        numbers = ",".join(low if low == high else f"{low}-{high}" for low, high in group)
        folded.append(
            before + (numbers if not numbers or numbers.isdigit() else f"[{numbers}]") + after.strip("\0")
        )
    return ",".join(folded)
