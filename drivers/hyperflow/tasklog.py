"""A task's three log files, in the form that HyperFlow's log parser reads, and the executor's own output."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress

from jobdeck.drivers.hyperflow.message import STREAMS
from jobdeck.drivers.hyperflow.settings import LEVELS, Settings

APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND
_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(32), *range(127, 160))} | {9: "\t", 10: "\\n"}


def as_json(value: object) -> str:
    """The parser cannot take a ' in JSON."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).replace("'", "\\u0027")


def one_line(text: str) -> str:
    return text.translate(_ESCAPES)


def say(settings: Settings, level: str, text: str) -> None:
    if LEVELS.index(level) >= settings.console_level:
        with suppress(OSError):  # the engine may be gone
            descriptor = 2 if level in ("warn", "error") else 1
            os.write(descriptor, f"[hf-job] {one_line(text)}\n".encode(errors="replace"))


class TaskLog:
    def __init__(self, settings: Settings, task: str, handler: str) -> None:
        """A task runs even if its logs cannot be written."""
        self._settings = settings
        work_dir = os.path.abspath(settings.work_dir or ".")
        folder = os.path.join(work_dir, settings.text("LOG_DIR") or "logs-hf")
        self.stem = f"{folder}/task-{task.replace(':', '__').replace('/', '_')}@{handler}"
        self.paths = {stream: f"{self.stem}__{stream}.log" for stream in STREAMS}
        self._file: int | None = None
        try:
            os.stat(work_dir)  # a mistyped one must not come into being
            os.makedirs(folder, exist_ok=True)
            for path in self.paths.values():
                os.close(os.open(path, APPEND, 0o666))
            self._file = os.open(f"{self.stem}.log", APPEND, 0o666)
        except OSError as error:
            self.paths = dict.fromkeys(STREAMS, os.devnull)
            say(settings, "warn", f"no logs are kept of {task}: {error.filename}: {error.strerror}")

    def wants(self, level: str) -> bool:
        return self._file is not None and LEVELS.index(level) >= self._settings.log_level

    def info(self, text: str) -> None:
        self.write("info", [one_line(text)])

    def complain(self, level: str, text: str) -> None:
        # With a task's name first, the parser could take the line for one of those that it evaluates.
        self.write(level, [f"jobdeck: {one_line(text)}"])
        say(self._settings, level, text)

    def write(self, level: str, lines: list[str]) -> None:
        if self._file is None or not self.wants(level):
            return
        now = time.time()
        stamp = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.localtime(now))}.{int(now % 1 * 1000):03}"
        head = f"[{stamp}] [{level.upper()}] hftrace - "
        with suppress(OSError):
            os.write(self._file, "".join(f"{head}{line}\n" for line in lines).encode(errors="replace"))

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
        self._file = None
