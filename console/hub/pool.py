"""One pool: its driver, its nodes, and what their reports mean for jobs."""

from __future__ import annotations

import asyncio
import logging
import random
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from jobdeck.console.hub import lifecycle
from jobdeck.console.hub.database import exit_on_storage_error
from jobdeck.console.hub.job import Job, Spec
from jobdeck.console.hub.ledger import Changes, Ledger
from jobdeck.console.hub.node import LEASE_WINDOW, Node
from jobdeck.console.hub.questions import Questions
from jobdeck.console.hub.store import storable
from jobdeck.drivers.agent.frames import Message
from jobdeck.drivers.agent.layout import make_token, split_token
from jobdeck.drivers.model import Order, Report
from jobdeck.drivers.protocol import Driver, NodeInfo, PoolContext, PoolOptions, Question

# For this long after a driver starts, requests wait for its nodes rather than hear "unknown".
FIRST_CONTACT_SECONDS = 3.0
_RESTART_SECONDS = 2.0
_SPARKLINE_SAMPLES = 30

log = logging.getLogger(__name__)


@dataclass
class LiveUsage:
    cpu_history: deque[float] = field(default_factory=lambda: deque(maxlen=_SPARKLINE_SAMPLES))
    memory: int = 0
    cpu_seconds: float = 0.0
    peak_memory: int = 0


@dataclass
class Surroundings:
    """What all pools share."""

    ledger: Ledger
    changes: Changes
    questions: Questions
    state_folder: Path
    node_timeout: Callable[[], float]
    usage: dict[int, LiveUsage] = field(default_factory=dict)


class Pool:
    """Its public methods that take a node's name are the driver's `Listener`."""

    def __init__(self, name: str, options: PoolOptions, surroundings: Surroundings) -> None:
        self.name = name
        self.options = options
        self.removed = False
        self.trouble: str | None = None
        self.nodes: dict[str, Node] = {}
        self.roomy: set[Node] = set()  # those that may have room; placement drops the ones that have none
        self.acknowledgements: dict[str, list[str]] = {}  # sent after the commit
        self.driver: Driver
        self._around = surroundings
        self._ledger = surroundings.ledger
        self._task: asyncio.Task[None] | None = None
        self._loss_timers: dict[str, asyncio.TimerHandle] = {}
        self._contact_timer: asyncio.TimerHandle | None = None

    def node(self, name: str) -> Node:
        if name not in self.nodes:
            self.nodes[name] = Node(self.name, name)
        return self.nodes[name]

    def start(self) -> None:
        """Also after a change of options: the agents and their jobs outlive the driver."""
        listed = self.options.node_names(self.name)
        for name in listed or ():
            self.node(name)
        for node in list(self.nodes.values()):
            node.connection, node.reason = "connecting", None
            if listed is None and not node.jobs:
                del self.nodes[node.name]
        self.mark_removed_nodes()
        leftover = tuple(
            node.name for node in self.nodes.values() if node.jobs and node.name not in (listed or ())
        )
        context = PoolContext(self.name, self._ledger.store.hub_id, self._around.state_folder, self, leftover)
        self.driver = self.options.create(context)
        earlier = self.stop()
        self._task = asyncio.create_task(self._run(self.driver, earlier))
        self._contact_timer = asyncio.get_running_loop().call_later(
            FIRST_CONTACT_SECONDS, self._end_first_contact
        )

    def mark_removed_nodes(self) -> None:
        listed = self.options.node_names(self.name)
        names = set(self.nodes if listed is None else listed)
        for node in self.nodes.values():
            node.removed = self.removed or node.name not in names
        self.roomy.update(self.nodes.values())

    def stop(self) -> asyncio.Task[None] | None:
        for timer in (self._contact_timer, *self._loss_timers.values()):
            if timer:
                timer.cancel()
        self._loss_timers.clear()
        if self._task:
            self._task.cancel()
        return self._task

    async def _run(self, driver: Driver, earlier: asyncio.Task[None] | None) -> None:
        if earlier:
            await asyncio.wait([earlier])
        while True:
            self.trouble = None
            try:
                await driver.run()
            except Exception as error:
                exit_on_storage_error(error)
                log.exception("the driver of pool %s failed", self.name)
                self.pool_trouble(f"its driver failed: {error}")
                for name in list(self.nodes):
                    self.node_unreachable(name, f"its driver failed: {error}")
            await asyncio.sleep(_RESTART_SECONDS)

    def yet_to_answer(self) -> list[Node]:
        nodes = self.nodes.values() if self._contact_timer else ()
        return [node for node in nodes if node.connection == "connecting" and not node.reason]

    def _end_first_contact(self) -> None:
        self._contact_timer = None
        for node in self.nodes.values():
            if node.connection == "connecting":
                self._lose_touch(node)
        self._around.changes.announce()

    def observe(self, old: Job, new: Job, spec: Spec) -> None:
        site = self._ledger.store.site
        if old.placed and old.site:
            node = self.node(site(old.site).node)
            node.count(old, spec, -1)
            if not new.placed:
                self.roomy.add(node)
                self._around.usage.pop(old.id, None)
        if new.placed and new.site:
            self.node(site(new.site).node).count(new, spec, +1)

    def token(self, job: Job) -> str:
        return make_token(self._ledger.store.hub_id, job.id, job.attempt)

    def _jobs_on(self, node: Node) -> list[Job]:
        return [self._ledger.placed[job] for job in sorted(node.jobs)]

    def _set_connection(self, node: Node, connection: str, reason: str | None) -> None:
        if connection != node.connection:
            node.changed_at = time.time()
            if connection != "connecting":
                self._ledger.log(f"node_{connection}", reason, node=node.name)
        node.connection, node.reason = connection, reason and storable(reason)
        self._around.changes.announce()

    def _lose_touch(self, node: Node) -> None:
        for job in self._jobs_on(node):
            self._around.usage.pop(job.id, None)
            self._ledger.apply(job, lifecycle.OutOfReach(f"{node.name}: {node.reason or 'connecting'}"))
        if node.jobs and node.name not in self._loss_timers:
            # The loop's clock stands still while the machine sleeps, so that time does not count.
            timer = asyncio.get_running_loop().call_later(self._around.node_timeout(), self._time_out, node)
            self._loss_timers[node.name] = timer

    def _time_out(self, node: Node) -> None:
        for job in self._jobs_on(node):
            if self._reruns_on_loss(job):
                self._ledger.apply(job, lifecycle.Lost(f"{node.name} stayed out of reach", requeue=True))

    def _reruns_on_loss(self, job: Job) -> bool:
        return self._ledger.store.spec_of(job).options.get("on_node_loss") == "retry"

    def forget(self, node: Node, actor: str) -> None:
        for job in self._jobs_on(node):
            self._ledger.apply(
                job, lifecycle.Lost(f"{node.name} was given up", self._reruns_on_loss(job)), actor
            )
        if node.name not in (self.options.node_names(self.name) or ()):
            del self.nodes[node.name]

    def node_connecting(self, node: str, reason: str | None = None) -> None:
        known = self.node(node)
        # A node that is merely being tried again keeps the reason why it was lost.
        if reason or known.connection == "up":
            self._set_connection(known, "connecting", reason)
            self._lose_touch(known)

    def node_unreachable(self, node: str, reason: str) -> None:
        self._set_connection(self.node(node), "unreachable", reason)
        self._lose_touch(self.node(node))

    def node_up(self, node: str, info: NodeInfo, reports: list[Report]) -> None:
        ledger, known = self._ledger, self.node(node)
        known.info, known.trouble = info, info.trouble
        known.site = ledger.store.site_of(self.name, node, info)
        known.removed |= self.removed
        self._set_connection(known, "up", None)
        if timer := self._loss_timers.pop(node, None):
            timer.cancel()
        self.attempts_changed(node, reports)
        listed = {report.token for report in reports}
        for job in self._jobs_on(known):
            assert job.site
            if self.token(job) in listed:
                ledger.apply(job, lifecycle.Resynced())
            elif ledger.store.site(job.site).epoch == info.epoch:
                ledger.apply(job, lifecycle.Heard(Report(self.token(job), "returned")))
            else:
                reason = f"{node} restarted or lost its records, so the result is not known"
                ledger.apply(job, lifecycle.Lost(reason, self._reruns_on_loss(job)))

    def attempts_changed(self, node: str, reports: list[Report]) -> None:
        ledger, known = self._ledger, self.node(node)
        now = time.monotonic()
        for report in reports:
            job_id, attempt = split_token(report.token)
            if report.phase == "ended":
                self.acknowledgements.setdefault(node, []).append(report.token)
            job = ledger.placed[job_id] if job_id in known.jobs else None
            if job is None or job.attempt != attempt:
                self._end_if_superseded(node, report)
                continue
            if report.reason:
                report = report._replace(reason=storable(report.reason))
            if report.excerpts or report.recording:
                ledger.store.keep(job, report)
            if report.ended_at and report.started_at and report.ended_at - report.started_at < LEASE_WINDOW:
                known.quick_finishes.append(now)
            if report.cause == "lost" and self._reruns_on_loss(job):
                ledger.apply(job, lifecycle.Lost(report.reason or "lost", requeue=True))
            else:
                ledger.apply(job, lifecycle.Heard(report, random.random()))
        self.roomy.add(known)
        ledger.request_commit()

    def _end_if_superseded(self, node: str, report: Report) -> None:
        if report.phase in ("starting", "running", "frozen"):
            job_id, attempt = split_token(report.token)
            self._ledger.write()
            job = self._ledger.store.job(job_id)
            # One that the database has never heard of is left alone.
            if job and attempt <= job.attempt:
                self._ledger.log("superseded", f"ending attempt {attempt} of job {job_id}", node=node)
                self.driver.act(node, report.token, Order("end", grace=0))

    def node_pulse(
        self, node: str, load: Message, usage: dict[str, list[float]], trouble: str | None
    ) -> None:
        known = self.node(node)
        known.loads.append({**load, "at": time.time()})
        if trouble != known.trouble:
            known.trouble = trouble
            self.roomy.add(known)
            self._ledger.log("node_trouble" if trouble else "node_up", trouble, node=node)
        for token, (cpu_percent, memory, cpu_seconds, peak_memory) in usage.items():
            job_id, attempt = split_token(token)
            if job_id in known.jobs and self._ledger.placed[job_id].attempt == attempt:
                live = self._around.usage.setdefault(job_id, LiveUsage())
                live.cpu_history.append(cpu_percent)
                live.memory, live.cpu_seconds, live.peak_memory = int(memory), cpu_seconds, int(peak_memory)
        self._around.changes.announce()

    def pool_trouble(self, reason: str | None) -> None:
        if reason != self.trouble:
            self.trouble = reason
            self._ledger.log("pool_trouble" if reason else "pool_up", f"{self.name}: {reason or 'in reach'}")

    async def ask_operator(self, question: Question) -> str:
        self.node_connecting(question.node, question.text)
        return await self._around.questions.ask(question)
