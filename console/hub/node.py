"""What the hub knows of one node."""

from __future__ import annotations

import time
from collections import deque
from dataclasses import dataclass, field

from jobdeck.console.hub.job import Job, Spec
from jobdeck.console.hub.placement import Room
from jobdeck.drivers.agent.frames import Message
from jobdeck.drivers.protocol import NodeInfo

# A node is leased as many jobs as it finished in this long, counting only jobs as short as that.
LEASE_WINDOW = 0.25
_MOST_LEASES = 1024
HISTORY = 120


@dataclass(eq=False)
class Node:
    pool: str
    name: str
    connection: str = "connecting"  # or up, or unreachable
    reason: str | None = None
    changed_at: float = field(default_factory=time.time)
    info: NodeInfo | None = None  # the last known
    site: int = 0
    trouble: str | None = None
    removed: bool = False  # from the config
    jobs: set[int] = field(default_factory=set)
    leases: set[int] = field(default_factory=set)
    cpus_taken: int = 0  # leases included
    cpus_leased: int = 0
    memory_taken: int = 0
    loads: deque[Message] = field(default_factory=lambda: deque(maxlen=HISTORY))
    quick_finishes: deque[float] = field(default_factory=lambda: deque(maxlen=_MOST_LEASES))

    @property
    def state(self) -> str:
        return "draining" if self.removed and self.connection == "up" else self.connection

    @property
    def takes_jobs(self) -> bool:
        return self.state == "up" and not self.trouble

    def count(self, job: Job, spec: Spec, sign: int) -> None:
        """Add a placed job to the node's load, or with -1 take it off."""
        cpus = sign * spec.cpus
        self.cpus_taken += cpus
        self.memory_taken += sign * spec.memory
        (self.jobs.add if sign > 0 else self.jobs.remove)(job.id)
        if job.leased:
            self.cpus_leased += cpus
            (self.leases.add if sign > 0 else self.leases.remove)(job.id)

    def room(self, now: float, may_lease: bool) -> Room | None:
        if not self.takes_jobs or self.info is None:
            return None
        while self.quick_finishes and self.quick_finishes[0] < now - LEASE_WINDOW:
            self.quick_finishes.popleft()
        leases = len(self.quick_finishes) - len(self.leases) if may_lease else 0
        cpus, memory = self.info.cpus, self.info.memory
        free_cpus = cpus - self.cpus_taken
        if free_cpus <= 0 and leases <= 0:
            return None
        return Room(free_cpus, memory - self.memory_taken, self.name, cpus, memory, leases)
