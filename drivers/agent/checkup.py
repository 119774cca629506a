"""What `jobdeck doctor` wants to know about a node."""

from __future__ import annotations

import os
import pwd
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

import psutil

from .frames import Message


def checkup(root: str, visible: str) -> Message:
    """`visible` is a file on the hub's machine, to be looked for here."""
    return {
        "clock": time.time(),
        "psutil": psutil.__version__,
        "free_disk": shutil.disk_usage(root).free,
        "sees_hub_files": os.path.exists(visible),
        "ended_at_logout": ended_at_logout(Path("/"), _user_name()),
    }


def _user_name() -> str:
    with suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_name
    return ""


def ended_at_logout(system: Path, user: str) -> bool:
    """Whether systemd ends this process with the login session that started it."""
    if not re.search(r"/session-\w+\.scope", (system / "proc/self/cgroup").read_text()):
        return False
    folders = [system / f"{each}/systemd" for each in ("usr/lib", "run", "etc")]
    drop_ins = {path.name: path for folder in folders for path in folder.glob("logind.conf.d/*.conf")}
    settings = {"KillExcludeUsers": "root"}
    for path in [
        *(folder / "logind.conf" for folder in folders),
        *map(drop_ins.__getitem__, sorted(drop_ins)),
    ]:
        with suppress(OSError):
            settings.update(re.findall(r"^\s*(Kill\w+)\s*=[ \t]*(.*?)\s*$", path.read_text(), re.MULTILINE))
    if user in settings["KillExcludeUsers"].split():
        return False
    if settings.get("KillOnlyUsers"):
        return user in settings["KillOnlyUsers"].split()
    return settings.get("KillUserProcesses", "no").lower() in ("yes", "true", "on", "1")
