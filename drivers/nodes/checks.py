"""Turns an agent's checkup into findings for `jobdeck doctor`."""

from __future__ import annotations

import os
import time

from jobdeck.drivers.agent.frames import Message
from jobdeck.drivers.nodes.options import NodeOptions
from jobdeck.drivers.nodes.session import Session
from jobdeck.drivers.protocol import Finding, NodeInfo, PoolContext
from jobdeck.drivers.units import format_duration, format_size

_CLOCK_TOLERANCE = 5.0
_LOW_DISK = 1024**3


async def examine(
    session: Session, info: NodeInfo, options: NodeOptions, context: PoolContext
) -> list[Finding]:
    marker = context.state_folder / f"doctor-{os.urandom(6).hex()}"
    marker.touch()
    try:
        asked_at = time.time()
        checkup = await session.ask("checkup", root=info.site["root"], visible=str(marker))
    finally:
        marker.unlink()
    # It read its clock at some time between the question and the answer.
    skew = checkup["clock"] - min(max(checkup["clock"], asked_at), time.time())
    return findings(checkup, skew, info, options.shared_filesystem)


def findings(checkup: Message, skew: float, info: NodeInfo, claims_shared: bool) -> list[Finding]:
    clock = Finding("clock", "agrees with the hub's")
    if abs(skew) > _CLOCK_TOLERANCE:
        text = f"{format_duration(abs(skew))} {'ahead of' if skew > 0 else 'behind'} the hub's"
        clock = Finding(
            "clock", text, "run `timedatectl set-ntp true` there; jobdeck copes, but make and logs do not"
        )
    free = checkup["free_disk"]
    disk = Finding("disk", f"over {format_size(_LOW_DISK)} free")  # no figure, so that nodes share the row
    if free < _LOW_DISK:
        text = f"only {format_size(free)} free in {info.site['root']}"
        disk = Finding("disk", text, "free some space, or set work_root on the pool")
    home = Finding("home", "shared with the hub's machine" if checkup["sees_hub_files"] else "not shared")
    if claims_shared and not checkup["sees_hub_files"]:
        fix = "set shared_filesystem: false, unless you submit only from folders that the node does see"
        home = Finding("home", "not shared, though the pool says shared_filesystem", fix)
    logout = Finding("logout", "jobs survive it")
    if checkup["ended_at_logout"]:
        fix = "have root add your name to KillExcludeUsers in /etc/systemd/logind.conf, or use a Redis pool"
        logout = Finding("logout", "systemd ends the agent and its jobs when the connection drops", fix)
    return [
        Finding("python", info.facts["python"]),
        Finding("psutil", checkup["psutil"]),
        clock,
        disk,
        home,
        logout,
    ]
