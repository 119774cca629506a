"""Every attempt that this node knows of: leased, running, or ended and not yet acknowledged."""

from __future__ import annotations

import base64
import os
import time
import zlib
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .frames import Message
from .keepers import KeeperHandle
from .recording import Recording
from .sampler import Sampler, Watch
from .spool import Spool, remove, write_atomically
from .survivors import Survivors

# Short, so that a lease never keeps a job from an idle node or ahead of a more urgent job for long.
LEASE_SECONDS = 0.75
_IDLE_KEEPER_SECONDS = 30.0
_JOBS_PER_KEEPER = 2000  # a journal can only be removed whole
_SAVE_SECONDS = 30.0
_YOUNGEST_SAMPLED = 0.2


class Lease(NamedTuple):
    token: str
    recipe: Message  # site, spec and context; one object for all jobs that share them
    position: int | None
    item: str | None
    expires: float


class Attempt:
    def __init__(self, token: str, keeper: KeeperHandle, cpus: int, memory: int) -> None:
        self.token = token
        self.keeper = keeper
        self.cpus = cpus
        self.memory = memory
        self.report: Message = {"token": token, "phase": "starting"}
        self.watch: Watch | None = None
        self.survivors: Survivors | None = None
        self.saved_at = 0.0


class Attempts:
    def __init__(self, spool: Spool, watch_socket: Callable[[KeeperHandle, bool], None]) -> None:
        self.capacity = (0, 0)  # cpus and memory
        self.leases: deque[Lease] = deque()
        self.live: dict[str, Attempt] = {}
        self.ended: dict[str, Attempt] = {}
        self.outbox: dict[str, Message] = {}  # only the newest report of an attempt matters
        self.orphaned: dict[str, Attempt] = {}
        self.trouble: str | None = None
        self._spool = spool
        self._watch_socket = watch_socket
        self._keepers: dict[int, KeeperHandle] = {}
        self._idle: list[KeeperHandle] = []
        self._cpus_used = self._memory_used = 0
        self._sampler = Sampler()

    def recover(self) -> None:
        for name in self._spool.keeper_names():
            keeper, records, this_boot = KeeperHandle.adopt(self._spool, name)
            if keeper.peer:
                self._keepers[keeper.pid] = keeper
                self._watch_socket(keeper, True)
            for record in records:
                if record["token"] not in self.live and record["token"] not in self.ended:
                    self._admit(record["token"], keeper, *record.get("needs", (0, 0)))
                self.note(record if this_boot else _moved_to_this_boot(record))
            if keeper.token is None:
                self._retire(keeper)
            elif not this_boot:
                self._lose(self.live[keeper.token], "the node restarted")
            elif keeper.peer is None:
                self._orphan(self.live[keeper.token])

    def reports(self) -> list[Message]:
        return [attempt.report for attempts in (self.live, self.ended) for attempt in attempts.values()]

    def start_what_fits(self) -> None:
        """Strictly in order, so that small jobs cannot starve a large one."""
        while self.leases:
            lease = self.leases[0]
            spec = lease.recipe["spec"]
            cpus, memory = spec.get("cpus", 1), spec.get("memory", 0)
            if lease.token in self.live or lease.token in self.ended:
                self.leases.popleft()
                continue
            fits = (
                self._cpus_used + cpus <= self.capacity[0] and self._memory_used + memory <= self.capacity[1]
            )
            keeper = (self._idle.pop() if self._idle else self._fork()) if fits else None
            if keeper is None:
                break
            self.leases.popleft()
            self._admit(lease.token, keeper, cpus, memory)
            message = {"op": "run", "token": lease.token, "index": lease.position, "item": lease.item}
            if keeper.recipe is not lease.recipe:
                keeper.recipe = lease.recipe
                message.update(lease.recipe)
            keeper.send(message)
        now = time.monotonic()
        while self.leases and self.leases[0].expires <= now:
            self._give_back(self.leases.popleft())

    def _fork(self) -> KeeperHandle | None:
        try:
            keeper = KeeperHandle.fork(self._spool)
        except OSError as error:
            self.trouble = f"cannot start a keeper: {error.strerror}"
            return None
        self._keepers[keeper.pid] = keeper
        self._watch_socket(keeper, True)
        return keeper

    def _admit(self, token: str, keeper: KeeperHandle, cpus: int, memory: int) -> None:
        self.live[token] = Attempt(token, keeper, cpus, memory)
        keeper.token = token
        keeper.unacknowledged += 1
        keeper.jobs_run += 1
        self._cpus_used += cpus
        self._memory_used += memory

    def _give_back(self, lease: Lease) -> None:
        self.outbox[lease.token] = {"token": lease.token, "phase": "returned"}

    def order(self, order: Message) -> None:
        attempt = self.live.get(order["token"])
        if attempt:
            attempt.keeper.send(order)
        elif order["action"] != "thaw":
            for lease in self.leases:
                if lease.token == order["token"]:
                    self.leases.remove(lease)
                    self._give_back(lease)
                    break

    def note(self, report: Message) -> None:
        """Take in what a keeper says."""
        attempt = self.live.get(report["token"])
        if attempt is None:
            return
        attempt.report = self.outbox[attempt.token] = report
        keeper = attempt.keeper
        if report["phase"] != "ended":
            if attempt.watch is None and "earlier_cpu" in report:
                recording = self._saved_recording(attempt) if keeper.adopted else Recording()
                attempt.watch = Watch(
                    keeper.pid, report["started"], report["earlier_cpu"], attempt.memory, recording
                )
            return
        self.ended[attempt.token] = self.live.pop(attempt.token)
        self._cpus_used -= attempt.cpus
        self._memory_used -= attempt.memory
        watch, attempt.watch = attempt.watch, None
        if watch and watch.recording.samples:
            report["peak_memory"] = max(report.get("peak_memory", 0), watch.peak_memory) or None
            report["recording"] = base64.b64encode(watch.recording.compress()).decode()
        keeper.token = None
        if keeper.peer and not keeper.adopted and keeper.jobs_run < _JOBS_PER_KEEPER:
            keeper.idle_since = report["ended"]
            self._idle.append(keeper)

    def _saved_recording(self, attempt: Attempt) -> Recording:
        try:
            recording = Recording.decompress(Path(self._spool.recording(attempt.token)).read_bytes())
        except (OSError, zlib.error):
            return Recording()
        attempt.saved_at = time.monotonic()
        recording.generation += 1  # readers may hold samples that were never saved
        return recording

    def acknowledge(self, tokens: list[str]) -> None:
        for token in tokens:
            attempt = self.ended.pop(token, None)
            if attempt:
                if attempt.saved_at:
                    remove(self._spool.recording(token))
                attempt.keeper.unacknowledged -= 1
                attempt.keeper.remove_if_done()

    def keeper_died(self, keeper: KeeperHandle) -> None:
        self._retire(keeper)
        if keeper.token:
            for record in keeper.records():
                if record["token"] == keeper.token:
                    self.note(record)
        if keeper.token:
            self._orphan(self.live[keeper.token])

    def _retire(self, keeper: KeeperHandle) -> None:
        if keeper.peer:
            self._watch_socket(keeper, False)
            keeper.peer.socket.close()
            keeper.peer = None
            del self._keepers[keeper.pid]
        if keeper in self._idle:
            self._idle.remove(keeper)
        keeper.remove_if_done()

    def _orphan(self, attempt: Attempt) -> None:
        keys = attempt.watch.snapshot.usages if attempt.watch else ()
        sampled = {(int(pid), int(start)) for pid, start in (key.split(".") for key in keys)}
        attempt.survivors = Survivors(attempt.token, attempt.report.get("main"), sampled)
        self.orphaned[attempt.token] = attempt

    def end_orphans(self) -> None:
        """`lost` is reported only once nothing is left, so that a retry never runs beside it."""
        for attempt in list(self.orphaned.values()):
            assert attempt.survivors
            left = attempt.survivors.kill({*self._keepers, os.getpid()})
            if not left:
                del self.orphaned[attempt.token]
                self._lose(attempt, "its keeper died, so its result is not known")
                continue
            started = attempt.report.get("started", time.monotonic())
            reason = f"its keeper died; ending {left[0].name} (pid {left[0].pid})"
            report = {"token": attempt.token, "phase": "stopping", "started": started, "reason": reason}
            if report != attempt.report:
                self.note(report)

    def _lose(self, attempt: Attempt, reason: str) -> None:
        now = time.monotonic()
        times = {"started": attempt.report.get("started", now), "ended": now}
        self.note({"token": attempt.token, "phase": "ended", "cause": "lost", "reason": reason, **times})
        attempt.keeper.remove_if_done()

    def sample(self, only: Attempt | None = None) -> None:
        now = time.monotonic()
        watched = [
            (attempt, attempt.watch)
            for attempt in ([only] if only else self.live.values())
            if attempt.watch
            and not attempt.survivors
            and (only or now - attempt.watch.started > _YOUNGEST_SAMPLED)
        ]
        if watched:
            self._sampler.sample([watch for _, watch in watched], self._keepers)
        for attempt, watch in watched:
            if 0 < attempt.memory < watch.recording.samples[-1].memory:
                self.order(
                    {"op": "order", "token": attempt.token, "action": "end", "cause": "memory", "grace": 0}
                )
            if now - max(attempt.saved_at, watch.started) > _SAVE_SECONDS:
                attempt.saved_at = now
                with suppress(OSError):
                    write_atomically(self._spool.recording(attempt.token), watch.recording.compress())

    def retire_spare_keepers(self, everyone: bool = False) -> None:
        now = time.monotonic()
        for keeper in list(self._keepers.values()):
            spent = keeper not in self._idle or now - keeper.idle_since > _IDLE_KEEPER_SECONDS
            if keeper.token is None and (everyone or spent):
                self._retire(keeper)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def _moved_to_this_boot(record: Message) -> Message:
    """The clock of an earlier boot says nothing now, so only the duration is kept."""
    now = time.monotonic()
    if record["phase"] != "ended":
        return {**record, "started": now}
    return {**record, "started": now - (record["ended"] - record["started"]), "ended": now}
