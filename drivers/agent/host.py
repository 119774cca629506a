"""Facts about the node itself."""

from __future__ import annotations

import os
import platform
import socket
import time

import psutil

from .frames import Message

MIN_FREE_DISK = 32 * 1024 * 1024


def facts() -> Message:
    return {
        "hostname": socket.gethostname(),
        "cpus": len(os.sched_getaffinity(0)),
        "memory": psutil.virtual_memory().total,
        "architecture": platform.machine(),
        "processor": _processor(),
        "kernel": platform.release(),
        "python": platform.python_version(),
        "agent_pid": os.getpid(),
    }


def _processor() -> str | None:
    with open("/proc/cpuinfo") as lines:
        return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), None)


def disk_trouble(folders: set[str]) -> str | None:
    for folder in folders:
        try:
            os.makedirs(folder, exist_ok=True)
            space = os.statvfs(folder)
        except OSError as error:
            return f"cannot use {folder}: {error.strerror}"
        if space.f_bavail * space.f_frsize < MIN_FREE_DISK or (space.f_files and space.f_favail < 64):
            return f"short of disk space in {folder}"
    return None


class LoadMeter:
    def __init__(self) -> None:
        psutil.cpu_percent()
        self._last = (time.monotonic(), *_network_bytes())

    def read(self) -> Message:
        then, received_then, sent_then = self._last
        self._last = now, received, sent = (time.monotonic(), *_network_bytes())
        elapsed = max(now - then, 1e-3)
        memory = psutil.virtual_memory()
        return {
            "cpu_percent": psutil.cpu_percent(),
            "memory": memory.total - memory.available,
            "receive_rate": round(max(0, received - received_then) / elapsed),
            "send_rate": round(max(0, sent - sent_then) / elapsed),
        }


def _network_bytes() -> tuple[int, int]:
    cards = [counters for name, counters in psutil.net_io_counters(pernic=True).items() if name != "lo"]
    return sum(card.bytes_recv for card in cards), sum(card.bytes_sent for card in cards)
