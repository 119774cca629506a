"""Expands host patterns such as `gpu[01-16,20]`."""

from __future__ import annotations

import itertools
import math
import re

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


def _span(text: str, pattern: str) -> tuple[range, int]:
    low, _, high = text.strip().partition("-")
    if int(high or low) < int(low):
        raise ValueError(f"the range {text} in {pattern!r} runs backwards")
    return range(int(low), int(high or low) + 1), len(low)
