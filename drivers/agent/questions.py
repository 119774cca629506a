"""Answers what the hub asks on an operator's behalf. Each answer is small, so none delays a kill."""

from __future__ import annotations

import os
import signal
import stat

from . import tree
from .attempts import Attempts
from .frames import Message

MAX_READ = 256 * 1024


def answer(question: Message, attempts: Attempts) -> tuple[Message, bytes]:
    try:
        if question["what"] == "read":
            return _read(question["path"], question["start"], question["offset"], question["size"])
        if question["what"] == "samples":
            return _samples(question, attempts), b""
        if question["what"] == "signal":
            return _signal(question, attempts), b""
    except OSError as error:
        return {"error": f"{error.strerror}: {error.filename}" if error.filename else str(error)}, b""
    return {"error": f"this node's jobdeck is too old for {question['what']!r}"}, b""


def _read(path: str, start: int, offset: int, size: int) -> tuple[Message, bytes]:
    """The attempt's output begins at `start` in the file. A negative offset counts from its end."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except FileNotFoundError:  # empty logs are removed
        return {"offset": 0, "size": 0}, b""
    try:
        status = os.fstat(descriptor)
        total = max(0, status.st_size - start) if stat.S_ISREG(status.st_mode) else 0
        offset = max(0, total + offset) if offset < 0 else min(offset, total)
        size = min(size, MAX_READ, total - offset)
        return {"offset": offset, "size": total}, os.pread(descriptor, size, start + offset) if size else b""
    finally:
        os.close(descriptor)


def _samples(question: Message, attempts: Attempts) -> Message:
    attempt = attempts.live.get(question["token"])
    if attempt is None or attempt.watch is None:
        return {"generation": 0, "start": 0, "samples": []}
    watch = attempt.watch
    if question["fresh"] or not watch.recording.samples:
        attempts.sample(attempt)
    return watch.recording.changes(question["generation"], question["count"])


def _signal(question: Message, attempts: Attempts) -> Message:
    attempt = attempts.live.get(question["token"])
    for process in tree.descendants(attempt.keeper.pid) if attempt and attempt.keeper.peer else ():
        if process.pid == question["pid"]:
            os.kill(process.pid, signal.Signals[question["signal"]])
            return {"name": process.name}
    return {"error": f"pid {question['pid']} is not a process of this job"}
