"""Runs on the node, under Python 3.9 or later: fetches the agent's code, attaches, and copies bytes.

It arrives as text on stdin. Until it says that it is ready, each side speaks in lines of JSON.
"""

from __future__ import annotations

import base64
import importlib
import json
import os
import shlex
import shutil
import sys
import tempfile
import threading
import zlib
from contextlib import suppress
from pathlib import Path

MARKER = "jobdeck-bootstrap:"
AGENT_PACKAGE = "jobdeck_agent"
_CHUNK = 256 * 1024


def _say(**message: object) -> None:
    print(MARKER + json.dumps(message), flush=True)


def _login_environment() -> dict[str, str]:
    """As the process got it, before Python added a locale of its own."""
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def _fetch(cache: Path, name: str) -> str:
    """The bundle's folder. It appears whole or not at all, however many nodes share the cache."""
    folder = cache / name
    if folder.is_dir():
        return str(folder)
    _say(need=name)
    files = json.loads(zlib.decompress(base64.b64decode(json.loads(sys.stdin.buffer.readline()))))
    cache.mkdir(parents=True, exist_ok=True)
    draft = tempfile.mkdtemp(prefix="draft-", dir=cache)
    try:
        for path, content in files.items():
            Path(draft, path).parent.mkdir(exist_ok=True)
            Path(draft, path).write_bytes(content.encode("latin-1"))
        for path in files:  # only now, so that one commit of the disk's journal covers them all
            with Path(draft, path).open("ab") as file:
                os.fsync(file.fileno())
        os.rename(draft, folder)
    except OSError:
        if not folder.is_dir():  # else another node was first
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return str(folder)


def _finds_psutil(path: list[str]) -> bool:
    """In a process of its own, which a library built for another machine may crash."""
    child = os.fork()
    if child == 0:
        try:
            sys.path[:] = path
            importlib.import_module("psutil").Process().cpu_times()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _attach() -> int:
    """Returns the descriptor of a connection to the agent."""
    request = json.loads(sys.stdin.buffer.readline())
    environment, umask = _login_environment(), os.umask(0o077)
    # The module that knows where the cache is cannot come from the cache.
    folders = type(sys)("folders")
    exec(request["folders"], vars(folders))
    state = folders.state_folder()
    cache = Path(state, "code")
    sys.path.insert(0, _fetch(cache, request["agent"]))
    with_our_psutil = [_fetch(cache, request["psutil"]), *sys.path]
    if _finds_psutil(with_our_psutil):
        sys.path[:] = with_our_psutil
    elif not _finds_psutil(sys.path):
        fix = shlex.join([sys.executable, "-m", "pip", "install", "--user", "psutil"])
        raise OSError(f"the hub's psutil does not work there, and it has none of its own; run `{fix}` on it")
    spool = importlib.import_module(f"{AGENT_PACKAGE}.spool").Spool.of(state, *request["spool"])
    return int(importlib.import_module(f"{AGENT_PACKAGE}.attach").attach(spool, environment, umask).detach())


def _copy_then_exit(source: int, sink: int) -> None:
    with suppress(OSError):
        while data := memoryview(os.read(source, _CHUNK)):
            while data:
                data = data[os.write(sink, data) :]
    os._exit(0)


def main() -> None:
    try:
        agent = _attach()
    except OSError as error:
        place = error.filename and f"cannot use {error.filename}: {error.strerror}"
        _say(error=place or str(error))
        return
    _say(ready=True)
    threading.Thread(target=_copy_then_exit, args=(0, agent)).start()
    _copy_then_exit(agent, 1)


if __name__ == "__main__":
    main()
