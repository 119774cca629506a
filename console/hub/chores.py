"""What the hub does by the clock and in the background."""

from __future__ import annotations

import asyncio
import time

from jobdeck.console import selectors
from jobdeck.console.hub import lifecycle
from jobdeck.console.hub.core import Hub
from jobdeck.console.hub.notifications import notify_for_ever
from jobdeck.console.hub.pruning import prune_ranges
from jobdeck.console.hub.streams import Streams
from jobdeck.console.states import UNFINISHED

_LONGEST_RETENTION_PAUSE = 3600.0


class Chores:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._streams = Streams(hub)
        self._notifying = asyncio.create_task(notify_for_ever(hub))
        self._retaining: asyncio.Task[object] | None = None
        self._retained_at = time.monotonic()

    def every_second(self) -> None:
        hub = self._hub
        for pool in hub.fleet.pools.values():
            pool.health.review(hub.config.quarantine_probe, everyone=True)
        self._enforce_drains()
        retention = hub.config.retention
        due = retention is not None and time.monotonic() - self._retained_at > min(
            retention / 10, _LONGEST_RETENTION_PAUSE
        )
        if retention is not None and due and (self._retaining is None or self._retaining.done()):
            self._retained_at = time.monotonic()
            self._retaining = asyncio.create_task(self._retain(time.time() - retention))

    def _enforce_drains(self) -> None:
        hub = self._hub
        overdue = hub.store.execute(
            "SELECT pool, node FROM drains WHERE deadline <= ?", (time.time(),)
        ).fetchall()
        for pool_name, name in overdue:
            if (pool := hub.fleet.pools.get(pool_name)) and name in pool.nodes:
                for job in pool.jobs_on(pool.nodes[name]):
                    hub.ledger.apply(job, lifecycle.Move(f"{name} was drained"))

    async def _retain(self, before: float) -> None:
        hub = self._hub
        hub.commit()
        # A submit stays whole until all of it has ended, or its result would leave out the early failures.
        unfinished = f"SELECT submit FROM counts WHERE jobs AND state IN ({', '.join('?' * len(UNFINISHED))})"
        kept = f"SELECT id FROM specs WHERE submit IN ({unfinished}) AND service IS NULL"
        query = f"SELECT id FROM jobs WHERE ended_at < ? AND spec NOT IN ({kept}) ORDER BY +id"
        rows = hub.store.execute(query, (before, *UNFINISHED))
        await prune_ranges(hub, selectors.extend([], (job for (job,) in rows)), "retention")
