"""The RunTask calls whose outcome the hub's database may not have yet."""

from __future__ import annotations

import asyncio
import json
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from jobdeck.drivers.protocol import DriverError


class Call(NamedTuple):
    cluster: str
    at: float


class Journal:
    """After a crash, it tells a job that only waited from one that ECS may have run and forgotten."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.calls: dict[str, Call] = {}

    def load(self) -> None:
        try:
            self.calls = {token: Call(*call) for token, call in json.loads(self._path.read_text()).items()}
        except (OSError, ValueError):  # tasks are still found by their tokens, for as long as ECS keeps them
            self.calls = {}

    async def add(self, tokens: Iterable[str], cluster: str) -> None:
        self.calls.update(dict.fromkeys(tokens, Call(cluster, time.time())))
        await self._save()

    async def drop(self, tokens: Iterable[str]) -> None:
        if [token for token in tokens if self.calls.pop(token, None)]:
            await self._save()

    async def settle(self, unseen: set[str]) -> None:
        """The hub has stored the id of each task that an earlier poll saw."""
        await self.drop(self.calls.keys() - unseen)

    async def _save(self) -> None:
        try:
            await asyncio.to_thread(self._write, json.dumps(self.calls))
        except OSError as error:
            raise DriverError(f"cannot write {self._path}: {error.strerror}") from None

    def _write(self, text: str) -> None:
        draft = f"{self._path}.new"
        with open(draft, "w") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, self._path)
