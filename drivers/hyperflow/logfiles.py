"""Reads part of a log file just as a node's agent does."""

from __future__ import annotations

from jobdeck.drivers.agent.frames import Message
from jobdeck.drivers.agent.questions import Questions


class _Reader(Questions):
    def __init__(self) -> None:
        """Reading needs none of an agent's attempts."""

    def read(self, path: str, start: int, offset: int, size: int) -> Message:
        return self._read(path, start, offset, size)


read_part = _Reader().read
