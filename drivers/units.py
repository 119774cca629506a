"""Durations, sizes and counts as people write them."""

from __future__ import annotations

import re

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"B": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}
_NUMBER = r"([0-9]{1,15}(?:\.[0-9]+)?)"


def parse_duration(text: str) -> float:
    text = text.strip()
    if text == "0":
        return 0.0
    if clock := re.fullmatch(r"([0-9]{1,6}):([0-5][0-9]):([0-5][0-9])", text):
        hours, minutes, seconds = map(int, clock.groups())
        return hours * 3600.0 + minutes * 60 + seconds
    part = rf"{_NUMBER} ?(ms|[smhd]) ?"
    if re.fullmatch(f"(?:{part})+", text):
        return float(sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text)))
    if re.fullmatch(_NUMBER, text):
        raise ValueError(f"{text!r} has no unit; write {text}s for seconds or {text}m for minutes")
    raise ValueError(f"{text!r} is not a duration; write it like 90s, 1h30m or HH:MM:SS")


def parse_size(text: str) -> int:
    text = text.strip()
    if match := re.fullmatch(rf"{_NUMBER} ?(B|[KMGT](?:I?B)?)", text.upper()):
        size = int(float(match[1]) * _BYTES[match[2][0]])
        if size < 2**60:
            return size
        raise ValueError(f"{text!r} is too large")
    if re.fullmatch(_NUMBER, text):
        raise ValueError(f"{text!r} has no unit; write {text}M or {text}G")
    raise ValueError(f"{text!r} is not a size; write it like 512M or 4G")


def parse_integer(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,15}", text.strip()):
        raise ValueError(f"{text!r} is not a whole number")
    return int(text)


def parse_count(text: str) -> int:
    if (number := parse_integer(text)) < 0:
        raise ValueError(f"{number} is negative; give 0 or more")
    return number


def parse_positive(text: str) -> int:
    if (number := parse_integer(text)) < 1:
        raise ValueError(f"{number} is too few; give 1 or more")
    return number


def format_duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f}s".replace(".0s", "s")
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours:02}h"
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def format_size(size: float) -> str:
    for unit in "BKMGT":
        if size < 999.5 or unit == "T":
            break
        size /= 1024
    return f"{size:.1f}{unit}" if size < 9.95 and unit != "B" else f"{size:.0f}{unit}"
