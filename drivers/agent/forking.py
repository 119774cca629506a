"""A forked child that has a life of its own."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection
from contextlib import suppress


def fork(life: Callable[[], object], descriptors: Collection[int]) -> int:
    """The child keeps only its standard streams and `descriptors`, and never returns."""
    if pid := os.fork():
        return pid
    try:
        for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {0, 1, 2, *descriptors}:
            with suppress(OSError):
                os.close(descriptor)
        life()
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)
