"""Connects to this machine's agent for one hub, starting or replacing it if need be.

Every link ends here. Whatever is written to the socket is what the hub says to the agent.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from . import tree
from .layout import inheritable
from .peer import connect
from .spool import Spool, code_version

_START_SECONDS = 30.0


class AttachError(OSError):
    """The agent could not be started; the text says why."""


def attach(
    spool: Spool,
    environment: dict[str, str],
    umask: int,
    cpus: int | None = None,
    labels: dict[str, str] | None = None,
) -> socket.socket:
    """Jobs that inherit nothing from their submitter get `environment` and `umask`."""
    os.makedirs(spool.folder, 0o700, exist_ok=True)
    version = f"{code_version()}/{json.dumps([cpus, labels]).encode().hex()}"
    _end_other_version(spool, version)
    login: dict[str, object] = {"environment": inheritable(environment), "umask": umask, "version": version}
    login.update(cpus=cpus, labels=labels or {})
    deadline = time.monotonic() + _START_SECONDS
    while (connection := connect(spool.socket)) is None:
        if time.monotonic() > deadline:
            raise AttachError(f"an agent holds {spool.lock} but does not answer")
        _start(spool, json.dumps(login))
    return connection


def current_umask() -> int:
    umask = os.umask(0o077)
    os.umask(umask)
    return umask


def _end_other_version(spool: Spool, version: str) -> None:
    """Its keepers run on, and the next agent takes them over."""
    with suppress(FileNotFoundError, ValueError, ProcessLookupError):
        pid, start, running_version = Path(spool.lock).read_text().split()
        if running_version != version and tree.is_alive(int(pid), int(start)):
            os.kill(int(pid), signal.SIGKILL)
            while tree.is_alive(int(pid), int(start)):
                time.sleep(0.005)


def _start(spool: Spool, login: str) -> None:
    # For the agent's own use of nvidia-smi and docker. Jobs see none of these.
    wanted = ("HOME", "PATH", "LD_LIBRARY_PATH", "DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG")
    environment = {name: os.environ[name] for name in wanted if name in os.environ}
    environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in sys.path if entry)
    with open(spool.log, "ab") as log:
        answer = subprocess.run(
            [sys.executable, "-X", "utf8", "-m", str(__package__), spool.folder],
            input=login.encode(),
            stdout=subprocess.PIPE,
            stderr=log,
            cwd=spool.folder,
            env=environment,
            start_new_session=True,
        ).stdout
    if answer.startswith(b"failed: "):
        raise AttachError(f"the agent {os.fsdecode(answer).strip()}")
    if not answer:
        last_words = Path(spool.log).read_text(errors="replace").strip().rpartition("\n")[2]
        raise AttachError(f"the agent did not start: {last_words or 'it gave no reason'}")
