"""The settings that local, SSH and Redis pools share."""

from __future__ import annotations

from dataclasses import dataclass

from jobdeck.drivers.model import Duration, Positive, Size
from jobdeck.drivers.protocol import PoolOptions

_SHORTEST_SILENCE = 3.0  # an idle agent speaks every two seconds


@dataclass(frozen=True, kw_only=True)
class NodeOptions(PoolOptions):
    cpus: Positive | None = None
    memory: Size | None = None
    work_root: str | None = None  # a path on the node, so it is not expanded here
    silence: Duration = 15.0  # a link that is quiet for this long counts as cut

    def __post_init__(self) -> None:
        if self.silence < _SHORTEST_SILENCE:
            raise ValueError(f"silence must be {_SHORTEST_SILENCE:.0f}s or more")
