"""CloudWatch streams as bytes at offsets, from local copies that all viewers share."""

from __future__ import annotations

import asyncio
import math
import os
import tempfile
import time
from collections import OrderedDict
from pathlib import Path
from typing import Any

from jobdeck.drivers.agent.frames import Message
from jobdeck.drivers.agent.questions import MAX_READ
from jobdeck.drivers.agent.workspace import EXCERPT_BYTES
from jobdeck.drivers.ecs.aws import Aws, Refusal

_COPIES_KEPT = 64
_EXCERPT_LINES = 40


def _text(page: Message) -> bytes:
    return "".join(f"{event['message']}\n" for event in page["events"]).encode(errors="replace")


class _Copy:
    def __init__(self, scratch: Path) -> None:
        self.file = tempfile.TemporaryFile(dir=scratch, buffering=0)  # noqa: SIM115
        self.lock = asyncio.Lock()
        self.readers = 0
        self.position: Message = {}
        self.read_at = -math.inf
        self.read_after_end = False


class CloudWatch:
    """A `source` has the stream's `group` and `stream`."""

    def __init__(self, aws: Aws, scratch: Path, interval: float) -> None:
        self._aws = aws
        self._scratch = scratch
        self._interval = interval
        self._copies: OrderedDict[tuple[str, str], _Copy] = OrderedDict()

    async def read(self, source: Message, ended: bool, offset: int, size: int) -> Message:
        copy = self._copy((source["group"], source["stream"]))
        copy.readers += 1
        try:
            async with copy.lock:
                if time.monotonic() >= copy.read_at + self._interval or (ended and not copy.read_after_end):
                    await self._catch_up(source, copy)
                    copy.read_at, copy.read_after_end = time.monotonic(), ended
        finally:
            copy.readers -= 1
        whole = copy.file.tell()
        offset = max(0, whole + offset) if offset < 0 else min(offset, whole)
        blob = os.pread(copy.file.fileno(), min(size, MAX_READ), offset)
        return {"offset": offset, "size": whole, "blob": blob}

    def _copy(self, key: tuple[str, str]) -> _Copy:
        if key not in self._copies:
            for old in list(self._copies)[: 1 - _COPIES_KEPT]:
                if not self._copies[old].readers:
                    self._copies.pop(old).file.close()
            self._copies[key] = _Copy(self._scratch)
        self._copies.move_to_end(key)
        return self._copies[key]

    async def _catch_up(self, source: Message, copy: _Copy) -> None:
        while page := await self._page(source, True, startFromHead=True, **copy.position):
            copy.file.write(_text(page))
            following = {"nextToken": page["nextForwardToken"]}
            if following == copy.position:  # an empty page is not the end, but a repeated token is
                return
            copy.position = following

    async def excerpt(self, source: Message) -> str:
        page = await self._page(source, False, limit=_EXCERPT_LINES)
        return os.fsdecode(_text(page)[-EXCERPT_BYTES:]) if page else ""

    async def _page(self, source: Message, bulk: bool, **how: object) -> Message | None:
        def ask(client: Any) -> Any:
            return client.get_log_events(logGroupName=source["group"], logStreamName=source["stream"], **how)

        try:
            return dict(await self._aws.use("logs", ask, bulk=bulk))
        except Refusal as refusal:
            if refusal.code == "ResourceNotFoundException":  # until the container has started
                return None
            raise

    def close(self) -> None:
        for copy in self._copies.values():
            if not copy.readers:
                copy.file.close()
        self._copies.clear()
