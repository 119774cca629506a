"""Finds drivers by entry point, and imports only those that a config names."""

from __future__ import annotations

import functools
from importlib.metadata import EntryPoints, entry_points

from jobdeck.drivers.protocol import PoolOptions


@functools.cache
def _entry_points() -> EntryPoints:
    return entry_points(group="jobdeck.drivers")


def driver_names() -> list[str]:
    return sorted(_entry_points().names)


def options_of(driver: str) -> type[PoolOptions]:
    options: type[PoolOptions] = _entry_points()[driver].load()
    return options
