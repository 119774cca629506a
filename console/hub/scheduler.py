"""Feeds placement from the queue, which stays in the database, and ends the pauses between tries."""

from __future__ import annotations

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import islice, takewhile

from jobdeck.console.hub import lifecycle
from jobdeck.console.hub.fleet import Fleet
from jobdeck.console.hub.job import Job, Spec
from jobdeck.console.hub.ledger import Ledger
from jobdeck.console.hub.needs import Need, Room
from jobdeck.console.hub.placement import Placer, Rank, rank
from jobdeck.console.hub.pool import Pool
from jobdeck.console.selectors import Ranges, contains

_GIVING_UP = "give_up_at IS NOT NULL AND NOT placed"
_LANE_ORDER = "ORDER BY priority DESC, id"


class Scheduler:
    def __init__(self, ledger: Ledger, fleet: Fleet) -> None:
        self._ledger = ledger
        self._store = ledger.store
        self._fleet = fleet
        self._placer = cache(lambda pool_name: Placer(partial(self._room, pool_name)))
        self._stale: set[int] = set()
        self._arrivals: dict[str, int] = {}  # by pool, the highest priority that joined the queue
        self._running = Counter(job.spec for job in ledger.placed.values())  # read only for limited sweeps
        self._leases: dict[tuple[str, int], set[int]] = {}  # by pool and priority, those not yet recalled
        self._withheld: list[Ranges] = []
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = 0.0
        ledger.observers.append(self._observe)
        lane = 0
        while lane := self._store.value("SELECT min(lane) FROM jobs WHERE lane > ?", (lane,)):
            self._stale.add(lane)
        self._end_pauses()

    @contextmanager
    def withholding(self, jobs: Ranges) -> Iterator[None]:
        """A large action takes many commits, and none of its targets may start between them."""
        self._withheld.append(jobs)
        try:
            yield
        finally:
            self._withheld.remove(jobs)
            self._ledger.request_commit()

    def at_limit(self, spec: Spec) -> bool:
        return bool(self._running[spec.id] >= spec.options["max_running"])

    def arrived(self, pool: str, lane: int, priority: int) -> None:
        self._stale.add(lane)
        self._arrivals[pool] = max(priority, self._arrivals.get(pool, priority))

    def _observe(self, old: Job, new: Job, spec: Spec) -> None:
        if old.eligible:
            self._stale.add(spec.lane)
        elif new.eligible:
            self.arrived(spec.pool, spec.lane, new.priority)
        if old.leased and not new.leased and (leases := self._leases.get((spec.pool, old.priority))):
            leases.discard(old.id)
            if not leases:
                del self._leases[spec.pool, old.priority]
        if new.placed != old.placed and "max_running" in spec.options:
            self._running[spec.id] += 1 if new.placed else -1
        if due := new.not_before or (new.eligible and new.give_up_at):
            self.wake_at(due)

    def wake_at(self, due: float) -> None:
        if self._timer is None or due < self._timer_due:
            if self._timer:
                self._timer.cancel()
            self._timer_due = due
            self._timer = asyncio.get_running_loop().call_later(max(0.0, due - time.time()), self._end_pauses)

    def _end_pauses(self) -> None:
        self._timer = None
        self._ledger.write()
        for job in list(self._store.jobs("not_before <= ?", (time.time(),), "LIMIT 1000")):
            self._ledger.apply(job, lifecycle.BackoffOver())
        self._ledger.write()
        for job in list(self._store.jobs(f"{_GIVING_UP} AND give_up_at <= ?", (time.time(),), "LIMIT 1000")):
            self._ledger.apply(job, lifecycle.GiveUp())
        self._ledger.write()
        for column, where in (("not_before", "not_before IS NOT NULL"), ("give_up_at", _GIVING_UP)):
            if due := self._store.value(f"SELECT min({column}) FROM jobs WHERE {where}"):
                self.wake_at(due)

    def run(self) -> None:
        self._ledger.write()
        heads: defaultdict[str, dict[Need, Rank | None]] = defaultdict(dict)  # by pool
        for lane in self._stale:
            pool_name, need = self._store.lane(lane)
            head = next(self._store.jobs("lane = ?", (lane,), f"{_LANE_ORDER} LIMIT 1"), None)
            heads[pool_name][need] = head and rank(head)
        for pool_name, lanes in heads.items():
            self._placer(pool_name).lanes_changed(lanes)
        self._stale.clear()
        for pool in self._fleet.pools.values():
            if pool.name in self._arrivals:
                self._recall_leases_below(pool, self._arrivals.pop(pool.name))
            if self._placer(pool.name).heads:
                self._fill(pool)

    def _recall_leases_below(self, pool: Pool, priority: int) -> None:
        for key in [key for key in self._leases if key[0] == pool.name and key[1] < priority]:
            self._ledger.recall(self._leases.pop(key))

    def _room(self, pool_name: str, name: str) -> Room | None:
        pool = self._fleet.pools[pool_name]
        node = pool.nodes.get(name)
        return node.room(time.monotonic(), "lease" in pool.driver.capabilities) if node else None

    def _fill(self, pool: Pool) -> None:
        def waiting(need: Need) -> Iterator[Job]:
            jobs = self._store.jobs("lane = ?", (self._store.lane_for(pool.name, need),), _LANE_ORDER)
            if self._withheld:
                jobs = takewhile(lambda job: not any(contains(each, job.id) for each in self._withheld), jobs)
            if not need.sweep:
                return jobs
            return islice(
                jobs, max(0, self._store.spec(need.sweep).options["max_running"] - self._running[need.sweep])
            )

        changed = sorted(node.name for node in pool.changed)
        pool.changed.clear()
        for job, node, ahead in self._placer(pool.name).place(changed, waiting):
            self._ledger.apply(job, lifecycle.Place(pool.nodes[node].site, ahead))
            if ahead:
                self._leases.setdefault((pool.name, job.priority), set()).add(job.id)
