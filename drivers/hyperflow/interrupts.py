"""Turns the signals that ask an executor to stop into something that it can wait for."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


class Interrupts:
    def __init__(self, wakeup: int) -> None:
        self.wakeup = wakeup  # readable after a signal
        self.number = 0  # of the first
        self.at = 0.0

    def note(self, number: int, _: object) -> None:
        if not self.number:
            self.number, self.at = number, time.monotonic()


@contextmanager
def catching_interrupts() -> Iterator[Interrupts]:
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    interrupts = Interrupts(reader)
    with ExitStack() as undo:
        undo.callback(os.close, reader)
        undo.callback(os.close, writer)
        if threading.current_thread() is threading.main_thread():
            undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer, warn_on_full_buffer=False))
            for number in _STOPPING:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):  # as under nohup
                    undo.callback(signal.signal, number, signal.signal(number, interrupts.note))
        yield interrupts
