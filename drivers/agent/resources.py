"""What the node has, and which attempt holds what. A grant is one attempt's share."""

from __future__ import annotations

import os
from collections import Counter

from .frames import Message
from .gpus import find_gpus


class Resources:
    def __init__(self) -> None:
        self._cpus = self._memory = 0
        self._cpus_used = self._memory_used = 0
        self._gpus: list[Message] | None = None
        self._gpu_users: Counter[str] = Counter()
        self._core_users: Counter[int] = Counter()

    def configure(self, cpus: int, memory: int) -> list[Message]:
        """Returns the GPUs."""
        self._cpus, self._memory = cpus, memory
        self._gpus = self._gpus or find_gpus()
        return self._gpus

    def offer(self, spec: Message) -> Message | None:
        """None while it does not fit."""
        cpus, memory = spec.get("cpus", 1), spec.get("memory", 0)
        if cpus and (self._cpus_used + cpus > self._cpus or self._memory_used + memory > self._memory):
            return None
        grant = {"cpus": cpus, "memory": memory}
        if "gpus" in spec:
            free = [gpu["uuid"] for gpu in self._gpus or () if not self._gpu_users[gpu["uuid"]]]
            if len(free) < spec["gpus"]:
                return None
            grant["gpus"] = free[: spec["gpus"]]
        if "cores" in spec:
            grant["cores"] = spec["cores"]
        elif spec.get("pin"):  # cores are shared only where the pool claims more cpus than there are
            by_use = sorted(os.sched_getaffinity(0), key=lambda core: (self._core_users[core], core))
            grant["cores"] = sorted(by_use[:cpus])
        if spec.get("container_engine") == "docker":
            grant["container"] = True
        return grant

    def count(self, grant: Message, sign: int) -> None:
        self._cpus_used += sign * grant.get("cpus", 0)
        self._memory_used += sign * grant.get("memory", 0)
        for uuid in grant.get("gpus", ()):
            self._gpu_users[uuid] += sign
        for core in grant.get("cores", ()):
            self._core_users[core] += sign
