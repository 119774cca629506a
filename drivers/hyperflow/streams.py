"""Where one try's output goes. It goes straight into the log file, unless it is wanted elsewhere too."""

from __future__ import annotations

import os
import threading
from contextlib import suppress

from jobdeck.drivers.agent.workspace import LaunchError
from jobdeck.drivers.hyperflow.message import Redirect
from jobdeck.drivers.hyperflow.tasklog import APPEND

_CHUNK = 1024 * 1024


class Stream:
    """`path` is what the keeper opens for the job."""

    def __init__(self, log: str, folder: str, redirect: Redirect | None, echo: int | None) -> None:
        self.path = log
        self._redirect = redirect
        self._trouble: str | None = None
        self._copier: threading.Thread | None = None
        if redirect is None and echo is None:
            return
        try:
            self._target = _open_target(folder, redirect) if redirect else None
        except OSError as error:
            raise LaunchError(self._explain(error)) from None
        self._copies = [] if echo is None else [os.dup(echo)]
        with suppress(OSError):
            self._copies.append(os.open(log, APPEND, 0o666))
        self._reader, self._writer = os.pipe()
        self.path = f"/proc/{os.getpid()}/fd/{self._writer}"
        self._copier = threading.Thread(target=self._copy, daemon=True)
        self._copier.start()

    def close(self) -> str | None:
        """Once the job has gone. Says why the file that it names is incomplete, if it is."""
        if self._copier:
            os.close(self._writer)
            self._copier.join()
        return self._trouble

    def _copy(self) -> None:
        try:
            try:
                while data := os.read(self._reader, _CHUNK):
                    for descriptor in self._copies:
                        with suppress(OSError):
                            _write_all(descriptor, data)
                    if self._target is not None:
                        _write_all(self._target, data)
            finally:
                for descriptor in (self._reader, *self._copies):
                    os.close(descriptor)
                if self._target is not None:
                    os.close(self._target)
        except OSError as error:
            self._trouble = self._explain(error)

    def _explain(self, error: OSError) -> str:
        return f"cannot write to {self._redirect.path if self._redirect else self.path}: {error.strerror}"


def _open_target(folder: str, redirect: Redirect) -> int:
    flags = APPEND | os.O_NONBLOCK | os.O_NOCTTY | (0 if redirect.append else os.O_TRUNC)
    descriptor = os.open(os.path.join(folder, redirect.path), flags, 0o666)
    os.set_blocking(descriptor, True)
    return descriptor


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
