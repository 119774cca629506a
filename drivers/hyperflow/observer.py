"""Finds the workflows in a Redis and keeps them fresh, at a cost that does not grow with Redis's size."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from typing import Any

from redis.exceptions import ResponseError

from jobdeck.drivers.hyperflow.keys import ALL_JOBS, TaskKeys
from jobdeck.drivers.hyperflow.options import HyperflowOptions
from jobdeck.drivers.hyperflow.pacing import in_turns
from jobdeck.drivers.hyperflow.workflow import Process, Workflow
from jobdeck.drivers.redis.mailbox import Command, Mailbox, RedisLost

_PATIENCE_SECONDS = 15.0
_MOST_NEW_WORKFLOWS = 1000
_SCAN_PAGE = 1000
_SCAN_PAGES_AT_ONCE = 10
_SCAN_SECONDS = 30.0  # after a change, in which a job message may yet appear
_IDLE_SECONDS = 60.0
_IDLE_LOOKS = 10  # an idle workflow gets one look in this many


class Observer:
    def __init__(self, options: HyperflowOptions) -> None:
        self.workflows: dict[int, Workflow] = {}  # those that may still change
        self._options = options
        self._mailbox: Mailbox | None = None
        self._newest: int | None = None
        self._last_witness: str | None = None
        self._cursor = "0"
        self._pass_began = self._scanned_since = 0.0
        self._looks = 0

    async def close(self) -> None:
        if mailbox := self._mailbox:
            self._mailbox = None
            await mailbox.hang_up()

    async def ask(self, commands: Sequence[Command], raw: bool = False) -> list[Any]:
        self._mailbox = self._mailbox or Mailbox(self._options, "", "", _PATIENCE_SECONDS)
        replies: list[Any] = []
        async for some in in_turns(commands):
            for reply in await self._mailbox.query(some):
                if isinstance(reply, ResponseError) and not str(reply).startswith("WRONGTYPE"):
                    raise RedisLost(f"{self._options.server} answered: {reply}")
                replies.append(None if isinstance(reply, ResponseError) else reply if raw else _text(reply))
        return replies

    def find(self, task: str) -> tuple[Workflow, Process] | None:
        keys = TaskKeys(task)
        workflow = self.workflows.get(int(keys.workflow)) if keys.workflow.isdecimal() else None
        if workflow and workflow.engine == keys.engine and keys.process.isdecimal():
            return (workflow, process) if (process := workflow.processes.get(int(keys.process))) else None
        return None

    def hurry(self, task: str) -> None:
        if found := self.find(task):
            found[0].hurry(found[1])

    async def look(self, wanted: Collection[str]) -> list[tuple[Workflow, list[Process]]]:
        """Returns what was looked at. Afterwards `find` has each `wanted` task that Redis still knows."""
        self._looks += 1
        for task in wanted:
            self.hurry(task)
        self.workflows = {number: each for number, each in self.workflows.items() if not each.is_over}
        await self._discover()
        hints: dict[int, set[str]] = {}
        for keys in map(TaskKeys, wanted):
            hints.setdefault(number := int(keys.workflow), set()).add(keys.engine)
            self.workflows.setdefault(number, Workflow(number, self.ask))
        seen = []
        for number, workflow in sorted(self.workflows.items()):
            idle = time.monotonic() - workflow.changed_at > _IDLE_SECONDS and number not in hints
            if (idle and (self._looks + number) % _IDLE_LOOKS) or not (
                workflow.processes or await workflow.load()
            ):
                continue
            if not workflow.engine:
                await workflow.refresh()
                await self._identify(workflow, hints.get(number, set()))
            if workflow.engine:
                seen.append((workflow, await workflow.refresh()))
                self._last_witness = workflow.witness if number == self._newest else self._last_witness
        await self._scan()
        return seen

    async def _discover(self) -> None:
        """Numbers start again at 1 when Redis is emptied, so each workflow's witness is checked too."""
        known = list(self.workflows.values())
        reads: list[Command] = [("GET", "wfglobal:nextId"), ("EXISTS", self._last_witness or "")]
        reads += [("EXISTS", f"wf:{each.number}", each.witness) for each in known]
        counter, last_is_there, *counts = await self.ask(reads)
        newest = int(counter) if counter and counter.isdecimal() else 0
        # The engine counts a workflow just before it writes it.
        gone = [each for each, count in zip(known, counts, strict=True) if count < 2 and each.processes]
        for workflow in gone:
            del self.workflows[workflow.number]
        first = (self._newest or 0) + 1
        if self._newest is None:
            first = newest - self._options.history + 1
        elif gone or newest < self._newest or (self._last_witness and not last_is_there):
            first, self._last_witness = newest - max(1, self._options.history) + 1, None
        for number in range(max(1, first, newest - _MOST_NEW_WORKFLOWS), newest + 1):
            self.workflows.setdefault(number, Workflow(number, self.ask))
        self._newest = newest

    async def _identify(self, workflow: Workflow, hints: set[str]) -> None:
        """Only its tasks' ids tie a workflow to its engine's id. These ways to one need no scan of Redis."""
        if started := workflow.started():
            (page,) = await self.ask(
                [("SSCAN", ALL_JOBS, 0, "MATCH", f"*:{workflow.number}:*", "COUNT", _SCAN_PAGE)]
            )
            tasks = [*(page[1] if page else ()), *(task for process in started for task in process.records)]
            engines = (keys.engine for keys in map(TaskKeys, tasks) if keys.workflow == str(workflow.number))
            await workflow.try_engines([*hints, *engines])

    async def _scan(self) -> None:
        """A few pages at a time, and only for a workflow whose started tasks were not found otherwise."""
        nameless = {
            str(each.number): each
            for each in self.workflows.values()
            if not each.engine and self._scanned_since < each.changed_at + _SCAN_SECONDS and each.started()
        }
        for _ in range(_SCAN_PAGES_AT_ONCE if nameless else 0):
            if self._cursor == "0":
                self._pass_began = time.monotonic()
            ((self._cursor, names),) = await self.ask(
                [("SCAN", self._cursor, "MATCH", "*:*:*:1_msg", "COUNT", _SCAN_PAGE)]
            )
            for number, engine in {(keys.workflow, keys.engine) for keys in map(TaskKeys, names)}:
                if number in nameless and not nameless[number].engine:
                    await nameless[number].try_engines([engine])
            if self._cursor == "0":
                self._scanned_since = self._pass_began
                return


def _text(reply: Any) -> Any:
    if isinstance(reply, list):
        return [_text(each) for each in reply]
    return reply.decode(errors="replace") if isinstance(reply, bytes) else reply
