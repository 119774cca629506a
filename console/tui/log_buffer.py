"""A stretch of a log as lines. It grows at either end, and stays small whatever the log holds."""

from __future__ import annotations

from bisect import bisect_right

LONGEST_LINE = 4096
MOST_LINES = 4000


def _condense(data: bytes) -> bytes:
    """What a carriage return overwrote goes, as does the tail of a long line. The returns stay, so that
    the result can be joined with the pieces before and after it.
    """
    body = data.rstrip(b"\r")
    return body[max(0, body.rfind(b"\r")) :][: LONGEST_LINE + 2] + data[len(body) :][:1]


def _split(data: bytes, start: int) -> tuple[list[int], list[bytes]]:
    offsets, lines = [], []
    for piece in data.split(b"\n"):
        offsets.append(start)
        lines.append(_condense(piece))
        start += len(piece) + 1
    return offsets, lines


class LogBuffer:
    """Bytes from `start` up to `end`. The first and the last line may be parts of lines."""

    def __init__(self, at: int = 0) -> None:
        self.end = at
        self.offsets = [at]
        self._lines = [b""]

    @property
    def start(self) -> int:
        return self.offsets[0]

    def __len__(self) -> int:
        """A line feed at the very end starts no line."""
        return len(self._lines) - (self.offsets[-1] == self.end)

    def lines(self, first: int, count: int) -> list[bytes]:
        return self._lines[max(0, first) : max(0, min(first + count, len(self)))]

    def index_of(self, offset: int) -> int:
        return max(0, min(len(self), bisect_right(self.offsets, offset)) - 1)

    def append(self, data: bytes) -> None:
        offsets, lines = _split(data, self.end)
        self._lines[-1] = _condense(self._lines[-1] + lines[0])
        self.offsets += offsets[1:]
        self._lines += lines[1:]
        self.end += len(data)

    def prepend(self, data: bytes) -> None:
        offsets, lines = _split(data, self.start - len(data))
        self._lines[:1] = [*lines[:-1], _condense(lines[-1] + self._lines[0])]
        self.offsets[:1] = offsets

    def trim(self, around: int) -> None:
        """Drops the lines that are far from that offset."""
        index = self.index_of(around)
        first, last = max(0, index - MOST_LINES // 2), index + MOST_LINES // 2
        if last < len(self._lines):
            self.end = self.offsets[last] - 1
        self.offsets, self._lines = self.offsets[first:last], self._lines[first:last]
