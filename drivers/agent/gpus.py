"""NVIDIA GPUs, through nvidia-smi."""

from __future__ import annotations

import os
import subprocess
from contextlib import suppress

from .frames import Message

_FORMAT = "--format=csv,noheader,nounits"
_MEBIBYTE = 1024 * 1024


def find_gpus() -> list[Message]:
    try:
        command = ["nvidia-smi", "--query-gpu=uuid,memory.total,name", _FORMAT]
        listing = subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    rows = (line.split(", ", 2) for line in listing.splitlines() if line.startswith("GPU-"))
    return [
        {"uuid": uuid, "memory": int(size) * _MEBIBYTE if size.isdigit() else None, "name": name}
        for uuid, size, name in rows
    ]


class GpuMeter:
    """One nvidia-smi that keeps printing, since starting it takes longer than the agent may pause."""

    def __init__(self) -> None:
        command = ["nvidia-smi", "--query-gpu=uuid,utilization.gpu,memory.used", _FORMAT, "--loop=1"]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        assert self.process.stdout
        self._pipe = self.process.stdout
        os.set_blocking(self._pipe.fileno(), False)
        self._partial = b""
        self._readings: dict[str, tuple[float, int]] = {}

    def refresh(self) -> None:
        with suppress(BlockingIOError):
            data = os.read(self._pipe.fileno(), 1 << 16)
            if not data:  # it has died, and old figures would lie
                self._readings.clear()
            *lines, self._partial = (self._partial + data).split(b"\n")
            for line in lines:
                with suppress(ValueError):  # some cards say [N/A]
                    uuid, percent, used = line.decode().split(", ")
                    self._readings[uuid] = (float(percent), int(used) * _MEBIBYTE)

    def usage(self, uuids: list[str]) -> tuple[float | None, int | None]:
        readings = [self._readings[uuid] for uuid in uuids if uuid in self._readings]
        if len(readings) < len(uuids):
            return None, None
        return sum(percent for percent, _ in readings) / len(readings), sum(used for _, used in readings)

    def close(self) -> None:
        self.process.kill()
        self._pipe.close()
