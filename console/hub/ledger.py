"""The only way that a job changes: through the lifecycle, into the database, and then out to its node."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from jobdeck.console.hub import lifecycle
from jobdeck.console.hub.job import Job, Spec
from jobdeck.console.hub.store import Store, storable
from jobdeck.console.states import ENDED
from jobdeck.drivers.model import Order

_RUN = 2000
_EVENT_COLUMNS = "at, kind, job, attempt, node, actor, detail"


class Outgoing(NamedTuple):
    job: Job
    command: lifecycle.Start | Order


class Changes:
    """Lets any number of tasks wait for the next change, at no cost for those that are busy."""

    def __init__(self) -> None:
        self.version = 0
        self._event = asyncio.Event()

    def announce(self) -> None:
        self.version += 1
        self._event.set()
        self._event = asyncio.Event()

    async def after(self, version: int) -> None:
        if version == self.version:
            await self._event.wait()


class Ledger:
    def __init__(self, store: Store, request_commit: Callable[[], None]) -> None:
        self.store = store
        self.placed = {job.id: job for job in store.jobs("placed")}  # no other jobs stay in memory
        self.outgoing: list[Outgoing] = []  # held back until the commit
        self.observers: list[Callable[[Job, Job, Spec], None]] = []
        self.request_commit = request_commit
        self._unwritten: dict[int, Job] = {}
        self._counts: Counter[tuple[int, str]] = Counter()
        self._events: list[tuple[object, ...]] = []

    def apply(self, job: Job, event: lifecycle.Event, actor: str | None = None, count: int = 1) -> Job:
        """`job` must be current: from `placed`, or read after `write`. `count` is as from `Store.runs`."""
        spec = self.store.spec_of(job)
        now = time.time()
        new, commands = lifecycle.step(job, spec.options, event, now)
        if new == job and not commands:
            return job
        before = job
        for command in commands:
            if isinstance(command, lifecycle.Archive):
                self.store.archive(command.attempt)
                self._log_change(before, command.attempt, now, actor, prefix="attempt_")
                before = command.attempt
            else:
                self.outgoing.append(Outgoing(new, command))
        if count == 1:
            self._log_change(before, new, now, actor)
            self._unwritten[job.id] = new
        else:
            self._change_run(job, new, count, now, actor)
        if new.state != job.state:
            self._counts[spec.submit, job.state] -= count
            self._counts[spec.submit, new.state] += count
        if new.placed:
            self.placed[job.id] = new
        elif job.placed:
            del self.placed[job.id]
        if new.override != job.override:  # it leaves under one spec and arrives under another
            between = job._replace(state="held", placed=False)
            for observe in self.observers:
                observe(job, between, spec)
            job, spec = between, self.store.spec_of(new)
        for observe in self.observers:
            observe(job, new, spec)
        self.request_commit()
        return new

    def _change_run(self, old: Job, new: Job, count: int, now: float, actor: str | None) -> None:
        self.write()
        self.store.update_run(new, count)
        if new.state != old.state:
            rows = "SELECT ?, ?, id, 0, NULL, ?, ? FROM jobs WHERE id BETWEEN ? AND ?"
            values = (now, new.state, actor, new.reason, new.id, new.id + count - 1)
            self.store.execute(f"INSERT INTO events ({_EVENT_COLUMNS}) {rows}", values)

    def _log_change(self, old: Job, new: Job, now: float, actor: str | None, prefix: str = "") -> None:
        if (
            new.state == old.state
            or new.state == "starting"
            or (old.state, new.state) == ("starting", "queued")
        ):
            return
        node = self.store.site(new.site).node if new.site else None
        first_heard = new.started_at is not None and old.started_at is None
        if (
            first_heard and new.state != "running" and new.cause not in ("launch", "input")
        ):  # it was over before it was reported
            self._events.append((new.started_at, "running", new.id, new.attempt, node, None, None))
        at = new.ended_at if new.state in ENDED else new.started_at if first_heard else now
        self._events.append((at, prefix + new.state, new.id, new.attempt, node, actor, new.reason))

    def apply_to_range(
        self, first: int, last: int, event: lifecycle.Event, wanted: Callable[[Job], object]
    ) -> None:
        for start in range(first, last + 1, _RUN):
            self.write()
            for job, count in self.store.runs(start, min(start + _RUN - 1, last)):
                if wanted(job):
                    self.apply(job, event, count=count)
        self.write()

    def recall(self, leases: Iterable[int]) -> None:
        """Ask for jobs back that their nodes have not started."""
        self.outgoing += (Outgoing(self.placed[job], Order("recall")) for job in leases)
        self.request_commit()

    def log(
        self,
        kind: str,
        detail: str | None,
        actor: str | None = None,
        node: str | None = None,
        attempt: tuple[int, int] | tuple[None, None] = (None, None),
        at: float | None = None,
    ) -> None:
        """An event other than a job's change of state. `attempt` is a job's id and the attempt's number."""
        self._events.append((at or time.time(), kind, *attempt, node, actor, detail and storable(detail)))
        self.request_commit()

    def write(self) -> None:
        """Make changes visible to queries. They are not durable yet."""
        if self._unwritten:
            self.store.update(self._unwritten.values())
            self._unwritten.clear()
        if self._counts:
            self.store.add_counts(self._counts)
            self._counts.clear()
        if self._events:
            self.store.execute_many(
                f"INSERT INTO events ({_EVENT_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)", self._events
            )
            self._events.clear()
