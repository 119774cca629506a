"""Which waiting job goes to which node: the first that fits, on the node with the most free cpus."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from jobdeck.console.hub.job import Job
from jobdeck.drivers import hostlist
from jobdeck.drivers.agent.frames import Message

Rank = tuple[int, int]  # minus the priority, then the id: the lowest goes first
Labels = tuple[tuple[str, str], ...]
UNLIMITED = 1 << 62


class Size(NamedTuple):
    cpus: int
    memory: int
    gpus: int = 0

    def holds(self, other: Size) -> bool:
        return self.cpus >= other.cpus and self.memory >= other.memory and self.gpus >= other.gpus

    def plus(self, other: Size, times: int) -> Size:
        return Size(
            self.cpus + times * other.cpus, self.memory + times * other.memory, self.gpus + times * other.gpus
        )


class Need(NamedTuple):
    size: Size
    node: str | None = None
    avoid: tuple[str, ...] = ()
    require: Labels = ()
    sweep: int = 0  # set where a limit on running at once makes a sweep wait in a lane of its own
    replica: Need | None = None  # of a controller, which starts only if one of these fits as well

    @classmethod
    def of(cls, options: Message) -> Need:
        return cls(
            Size(options.get("cpus", 1), options.get("memory", 0), options.get("gpus", 0)),
            options.get("node"),
            tuple(options.get("avoid", ())),
            tuple(sorted(options.get("require", {}).items())),
            options.get("sweep", 0),
            cls.of(options["controller"]) if "controller" in options else None,
        )

    @classmethod
    def parse(cls, stored: list[Any]) -> Need:
        size, node, avoid, require, sweep, replica = stored
        return cls(
            Size(*size), node, tuple(avoid), tuple(map(tuple, require)), sweep, replica and cls.parse(replica)
        )

    def allows(self, node: str, labels: Labels) -> bool:
        if node in self.avoid or (self.require and not all(pair in labels for pair in self.require)):
            return False
        return self.node is None or hostlist.matches(node, self.node)


class Room(NamedTuple):
    free: Size
    node: str
    whole: Size
    leases: int = 0  # how many more jobs it may be given ahead of a free slot
    labels: Labels = ()
    controllers: int = 0
    most: int = UNLIMITED  # jobs that it takes in this round

    def suits(self, need: Need) -> bool:
        return self.whole.holds(need.size) and need.allows(self.node, self.labels)


class Placement(NamedTuple):
    job: Job
    node: str
    ahead: bool


def rank(job: Job) -> Rank:
    return -job.priority, job.id


def place(
    heads: Mapping[Need, Rank], waiting: Callable[[Need], Iterator[Job]], rooms: list[Room]
) -> list[Placement]:
    """Jobs with one need wait in one lane: `heads` has its first rank, and `waiting` its jobs in order.

    A job that does not fit yet closes one node to all behind it, so small jobs cannot starve it.
    """
    rooms = sorted(rooms)
    lanes = [(head, need) for need, head in heads.items()]
    heapq.heapify(lanes)
    opened: dict[Need, tuple[Job | None, Iterator[Job]]] = {}
    placements = []
    while lanes and rooms:
        _, need = heapq.heappop(lanes)
        index, starts = _controller_room(need, rooms) if need.replica else _best_room(need, rooms)
        if index is None:
            continue
        if need not in opened:
            jobs = waiting(need)
            opened[need] = (next(jobs, None), jobs)
        job, jobs = opened[need]
        if job is None:
            continue
        room = rooms.pop(index)
        if starts or (room.leases > 0 and not need.replica):
            placements.append(Placement(job, room.node, not starts))
            room = Room(
                room.free.plus(need.size, -1), room.node, room.whole, room.leases - (not starts), room.labels,
                room.controllers + bool(need.replica), room.most - 1,
            )  # fmt: skip
            if room.most and (room.free.cpus > 0 or room.leases > 0):
                bisect.insort(rooms, room)
        opened[need] = (following := next(jobs, None), jobs)
        if following:
            heapq.heappush(lanes, (rank(following), need))
    return placements


def _best_room(need: Need, rooms: list[Room]) -> tuple[int | None, bool]:
    """One where it fits now, else one that takes a lease, else the one to wait for; and whether it fits."""
    to_lease = to_await = None
    for index in range(len(rooms) - 1, -1, -1):
        room = rooms[index]
        if to_lease is not None and room.free.cpus < need.size.cpus:
            break
        if not room.suits(need):
            continue
        if room.free.holds(need.size):
            return index, True
        if to_lease is None and room.leases > 0:
            to_lease = index
        if to_await is None:
            to_await = index
    return to_await if to_lease is None else to_lease, False


def _controller_room(need: Need, rooms: list[Room]) -> tuple[int | None, bool]:
    replica = need.replica
    assert replica
    suited = [index for index in reversed(range(len(rooms))) if rooms[index].suits(need)]
    for index in sorted(suited, key=lambda index: rooms[index].controllers > 0):
        room = rooms[index]
        after = [*rooms[:index], room._replace(free=room.free.plus(need.size, -1)), *rooms[index + 1 :]]
        if room.free.holds(need.size) and any(
            each.suits(replica) and each.free.holds(replica.size) for each in after
        ):
            return index, True
    return next(iter(suited), None), False
