"""Which waiting job goes to which node: the first that fits, on the node with the most free cpus."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple

from jobdeck.console.hub.job import Job
from jobdeck.drivers import hostlist
from jobdeck.drivers.agent.frames import Message

Rank = tuple[int, int]  # minus the priority, then the id: the lowest goes first
Labels = tuple[tuple[str, str], ...]
UNLIMITED = 1 << 62
MOST_AWAITED = 4  # nodes that are kept for one lane's jobs until they fit
_RANKINGS_KEPT = 64
_AWAITS, _LEASES, _FITS = range(3)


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


_Entry = tuple[int, int, int, int, str]  # how well it serves, what is free, and the node


class _Ranking:
    """The rooms that suit one need, the best last."""

    def __init__(self, need: Need, rooms: Mapping[str, Room]) -> None:
        self.outdated = set(rooms)
        self._need = need
        self._rooms = rooms
        self._order: list[_Entry] = []
        self._entries: dict[str, _Entry] = {}

    def best(self, closed: set[str]) -> _Entry | None:
        need, order = self._need, self._order
        while self.outdated:
            node = self.outdated.pop()
            if old := self._entries.pop(node, None):
                del order[bisect.bisect_left(order, old)]
            if (room := self._rooms.get(node)) and room.suits(need):
                standing = _FITS if room.free.holds(need.size) else _LEASES if room.leases > 0 else _AWAITS
                self._entries[node] = (standing, *room.free, node)
                bisect.insort(order, self._entries[node])
        for entry in reversed(order):
            if entry[-1] not in closed:
                return entry
        return None


class Rooms:
    """A pool's open rooms, kept in order between rounds, so that a round costs the same in any fleet.

    `look` gives a node's room as it is now. Only a gain in room must be passed to `begin`: a room is
    looked at again before it is used, which finds a loss.
    """

    def __init__(self, look: Callable[[str], Room | None]) -> None:
        self._look = look
        self._open: dict[str, Room] = {}
        self._rankings: dict[Need, _Ranking] = {}  # the last used comes last
        self._current: set[str] = set()
        self._closed: set[str] = set()

    def begin(self, gained: Iterable[str]) -> None:
        self._current.clear()
        self._closed.clear()
        for node in gained:
            self._refresh(node)

    def __bool__(self) -> bool:
        return len(self._open) > len(self._closed)

    def _refresh(self, node: str) -> None:
        self._current.add(node)
        self.update(node, self._look(node))

    def update(self, node: str, room: Room | None) -> None:
        if room == self._open.get(node):
            return
        if room:
            self._open[node] = room
        else:
            del self._open[node]
        for ranking in self._rankings.values():
            ranking.outdated.add(node)

    def close(self, node: str) -> None:
        """For the rest of this round."""
        self._closed.add(node)

    def best(self, need: Need) -> tuple[Room | None, bool]:
        """One where it fits now, else one that takes a lease, else one to wait for; and whether it fits."""
        ranking = self._rankings.pop(need, None) or _Ranking(need, self._open)
        self._rankings[need] = ranking
        if len(self._rankings) > _RANKINGS_KEPT:
            del self._rankings[next(iter(self._rankings))]
        while entry := ranking.best(self._closed):
            standing, node = entry[0], entry[-1]
            if node in self._current:
                return self._open[node], standing == _FITS
            self._refresh(node)
        return None, False

    def everything(self) -> list[Room]:
        """The one with most free first."""
        for node in self._open.keys() - self._current:
            self._refresh(node)
        return sorted((room for room in self._open.values() if room.node not in self._closed), reverse=True)


class Heads:
    """The first rank of each lane in which jobs wait, kept in order."""

    def __init__(self) -> None:
        self.order: list[tuple[Rank, Need]] = []
        self._ranks: dict[Need, Rank] = {}

    def set(self, need: Need, head: Rank | None) -> None:
        if old := self._ranks.pop(need, None):
            del self.order[bisect.bisect_left(self.order, old, key=itemgetter(0))]
        if head:
            self._ranks[need] = head
            bisect.insort(self.order, (head, need), key=itemgetter(0))


def place(
    heads: Iterable[tuple[Rank, Need]], waiting: Callable[[Need], Iterator[Job]], rooms: Rooms
) -> list[Placement]:
    """Jobs with one need wait in one lane: `heads` has each lane's first rank, lowest first, and `waiting`
    a lane's jobs in order.

    A job that does not fit yet closes one node to all behind it, so small jobs cannot starve it. Only a
    lane's first few do so, or a long queue of large jobs would leave a whole fleet half idle.
    """
    unseen = ((head, need, 0) for head, need in heads)  # read only as far as there is room
    lanes = list(islice(unseen, 1))
    seen: set[Need] = set()
    opened: dict[Need, tuple[Job | None, Iterator[Job]]] = {}
    placements = []
    while lanes and rooms:
        _, need, awaited = heapq.heappop(lanes)
        if need not in seen:
            seen.add(need)
            for lane in islice(unseen, 1):
                heapq.heappush(lanes, lane)
        room, starts = _controller_room(need, rooms.everything()) if need.replica else rooms.best(need)
        if room is None:
            continue
        if need not in opened:
            jobs = waiting(need)
            opened[need] = (next(jobs, None), jobs)
        job, jobs = opened[need]
        if job is None:
            continue
        if starts or (room.leases > 0 and not need.replica):
            placements.append(Placement(job, room.node, not starts))
            room = Room(
                room.free.plus(need.size, -1), room.node, room.whole, room.leases - (not starts), room.labels,
                room.controllers + bool(need.replica), room.most - 1,
            )  # fmt: skip
            rooms.update(room.node, room if room.most and (room.free.cpus > 0 or room.leases > 0) else None)
        else:
            rooms.close(room.node)
            awaited += 1
        opened[need] = (following := next(jobs, None), jobs)
        if following and awaited < MOST_AWAITED:
            heapq.heappush(lanes, (rank(following), need, awaited))
    return placements


def _controller_room(need: Need, rooms: list[Room]) -> tuple[Room | None, bool]:
    replica = need.replica
    assert replica
    suited = [room for room in rooms if room.suits(need)]
    for_replica = [room for room in rooms if room.suits(replica) and room.free.holds(replica.size)]
    for room in sorted(suited, key=lambda room: room.controllers > 0):
        if room.free.holds(need.size) and any(
            each is not room or room.free.plus(need.size, -1).holds(replica.size) for each in for_replica
        ):
            return room, True
    return next(iter(suited), None), False
