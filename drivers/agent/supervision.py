"""One attempt, from spawn until its last descendant is reaped. Runs inside a subreaper."""

from __future__ import annotations

import math
import os
import resource
import signal
import time

from . import tree
from .frames import Message
from .spawn import Launch, LaunchError

DEFAULT_GRACE = 10.0
DEFAULT_LINGER = 10.0
_KILL_INTERVAL = 0.05


class Supervision:
    def __init__(self, launch: Launch) -> None:
        self.phase = "running"
        self.pid = 0
        self.started = time.monotonic()
        self._launch = launch
        self._spec = launch.spec
        self._serial = 0
        self._reason: str | None = None
        self._end_reason: str | None = None
        self._cause: str | None = None
        self._status: int | None = None
        self._result: Message = {}
        self._user = self._system = 0.0
        self._largest_rss = 0
        self._stopped: list[tree.Process] = []
        self._frozen_at = 0.0
        self._timed_out = False
        self._limit_at = self.started + self._spec.get("timeout", math.inf)
        self._linger_until = math.inf
        self._kill_at = math.inf
        try:
            self.pid = launch.spawn()
        except LaunchError as error:
            self._cause, self._end_reason = error.cause, str(error)
            self._finish()
            self._result["node_fault"] = error.node_fault

    @property
    def cpu_seconds(self) -> float:
        return self._user + self._system

    @property
    def deadline(self) -> float:
        """When `advance` is next due, unless a child exits first."""
        if self.phase == "running":
            return min(self._limit_at, self._linger_until)
        return self._kill_at

    def report(self) -> Message:
        report = {"token": self._launch.token, "phase": self.phase, "started": self.started, **self._result}
        if self._serial:
            report["serial"] = self._serial
        if self._reason:
            report["reason"] = self._reason
        if self._launch.offsets:
            report["offsets"] = self._launch.offsets
        return report

    def obey(self, order: Message) -> None:
        self._reap()  # a job that has ended by itself keeps its own result
        serial = order.get("serial", 0)
        if self.phase == "ended" or 0 < serial <= self._serial:
            return
        self._serial = serial or self._serial
        if order["action"] == "freeze":
            self._freeze()
        elif order["action"] == "thaw":
            self._thaw()
        elif order["action"] == "end":
            self._end(order["cause"], order.get("reason"), order["grace"])

    def advance(self) -> None:
        self._reap()
        now = time.monotonic()
        if self.phase == "ended" or now < self.deadline:
            return
        if self.phase == "stopping":
            self._kill()
        elif now >= self._linger_until:
            left = tree.descendants(os.getpid())
            self._end(None, f"ended what it left running: {tree.describe(left)}" if left else None)
        elif self._spec.get("on_timeout") == "hold":
            self._limit_at = math.inf
            self._timed_out = True
            self._freeze("reached its time limit")
        else:
            self._end("timeout", None)

    def _reap(self) -> None:
        while self.phase != "ended":
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:  # proof that the tree is empty
                self._finish()
                return
            if pid == 0:
                break
            self._user += usage.ru_utime
            self._system += usage.ru_stime
            self._largest_rss = max(self._largest_rss, usage.ru_maxrss)
            if pid == self.pid and self._status is None:
                self._status = status
                linger = self._spec.get("linger", DEFAULT_LINGER)
                since = self._frozen_at if self.phase == "frozen" else time.monotonic()
                self._linger_until = math.inf if linger == "forever" else since + linger
        if self.phase == "running" and self._status is not None:
            self._reason = "its main process has exited; waiting for the rest"

    def _freeze(self, reason: str | None = None) -> None:
        if self.phase != "running":
            return
        self._frozen_at = time.monotonic()
        self._stopped, refused = tree.freeze(os.getpid())
        if refused:
            tree.thaw(self._stopped)
            self._reason = f"not permitted to stop {tree.describe(refused)}"
        else:
            self.phase, self._reason = "frozen", reason

    def _thaw(self) -> None:
        if self.phase != "frozen":
            return
        tree.thaw(self._stopped)
        now = time.monotonic()
        self._linger_until += now - self._frozen_at
        self._limit_at += now - self._frozen_at
        if self._timed_out:
            self._limit_at, self._timed_out = now + self._spec["timeout"], False
        self.phase, self._reason = "running", None

    def _end(self, cause: str | None, reason: str | None, grace: float = DEFAULT_GRACE) -> None:
        self._kill_at = min(self._kill_at, time.monotonic() + grace)
        if self.phase != "stopping":
            self.phase, self._cause, self._end_reason, self._reason = "stopping", cause, reason, reason
            if grace:
                # Frozen first, so that no child forked during the scan misses the signal.
                tree.freeze(os.getpid())
                processes = tree.descendants(os.getpid())
                tree.send(processes, signal.SIGTERM)
                tree.send(reversed(processes), signal.SIGCONT)
        if not grace:
            self._kill()

    def _kill(self) -> None:
        refused = tree.kill(tree.descendants(os.getpid()), spare_group=os.getpgrp())
        if refused:
            self._reason = f"not permitted to signal {tree.describe(refused)}"
        self._kill_at = time.monotonic() + (1.0 if refused else _KILL_INTERVAL)

    def _finish(self) -> None:
        self.phase, self._reason = "ended", self._end_reason
        result = self._result
        result["ended"] = time.monotonic()
        if self._cause:
            result["cause"] = self._cause
        if self._status is not None:
            result["cpu"] = [round(self._user, 6), round(self._system, 6)]
            if os.WIFEXITED(self._status):
                result["exit_code"] = os.WEXITSTATUS(self._status)
            else:
                result["signal"] = signal_name(os.WTERMSIG(self._status))
                result["core_dumped"] = os.WCOREDUMP(self._status)
            # A child's figure starts at the size of its spawner, so only a larger one says anything.
            if self._largest_rss > 2 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
                result["peak_memory"] = self._largest_rss * 1024
        excerpts = self._launch.tidy()
        if excerpts:
            result["excerpts"] = excerpts


def signal_name(number: int) -> str:
    if signal.SIGRTMIN < number < signal.SIGRTMAX:
        return f"SIGRTMIN+{number - signal.SIGRTMIN}"
    return signal.Signals(number).name if number in signal.valid_signals() else f"SIG{number}"
