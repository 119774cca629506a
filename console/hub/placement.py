"""Which waiting job goes to which node: the first that fits, on the node with the most free cpus."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from jobdeck.console.hub.job import Job
from jobdeck.drivers.agent.frames import Message

Rank = tuple[int, int]  # minus the priority, then the id: the lowest goes first


class Need(NamedTuple):
    node: str | None
    cpus: int
    memory: int
    avoid: tuple[str, ...] = ()

    @classmethod
    def of(cls, options: Message) -> Need:
        avoid = tuple(options.get("avoid", ()))
        return cls(options.get("node"), options.get("cpus", 1), options.get("memory", 0), avoid)

    def allows(self, node: str) -> bool:
        named = self.node is None or self.node == node or fnmatchcase(node, self.node)
        return named and node not in self.avoid

    def could_fit(self, node: str, cpus: int, memory: int) -> bool:
        return self.cpus <= cpus and self.memory <= memory and self.allows(node)


class Room(NamedTuple):
    free_cpus: int
    free_memory: int
    node: str
    cpus: int
    memory: int
    leases: int  # how many more jobs it may be given ahead of a free slot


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
        index = _best_room(need, rooms)
        if index is None:
            continue
        if need not in opened:
            jobs = waiting(need)
            opened[need] = (next(jobs), jobs)
        job, jobs = opened[need]
        assert job
        room = rooms.pop(index)
        fits = need.cpus <= room.free_cpus and need.memory <= room.free_memory
        if fits or room.leases > 0:
            placements.append(Placement(job, room.node, not fits))
            free = (room.free_cpus - need.cpus, room.free_memory - need.memory)
            room = Room(*free, room.node, room.cpus, room.memory, room.leases - (not fits))
            if room.free_cpus > 0 or room.leases > 0:
                bisect.insort(rooms, room)
        opened[need] = (following := next(jobs, None), jobs)
        if following:
            heapq.heappush(lanes, (rank(following), need))
    return placements


def _best_room(need: Need, rooms: list[Room]) -> int | None:
    """One where it fits now, else one that takes a lease, else the one to wait for."""
    to_lease = to_await = None
    for index in range(len(rooms) - 1, -1, -1):
        room = rooms[index]
        if to_lease is not None and room.free_cpus < need.cpus:
            break
        if not need.could_fit(room.node, room.cpus, room.memory):
            continue
        if need.cpus <= room.free_cpus and need.memory <= room.free_memory:
            return index
        if to_lease is None and room.leases > 0:
            to_lease = index
        if to_await is None:
            to_await = index
    return to_await if to_lease is None else to_lease
