"""The settings that all engine pools share."""

from __future__ import annotations

from dataclasses import dataclass

from jobdeck.drivers.agent.frames import Message
from jobdeck.drivers.model import Duration, Positive
from jobdeck.drivers.protocol import PoolOptions, Unsupported

_SHORTEST_INTERVAL = 0.1


@dataclass(frozen=True, kw_only=True)
class EngineOptions(PoolOptions):
    poll_interval: Duration = 5.0  # the engine is never polled more often
    max_submitted: Positive = 5000  # further jobs wait in the hub's queue

    def __post_init__(self) -> None:
        if self.poll_interval < _SHORTEST_INTERVAL:
            raise ValueError("poll_interval must be 100ms or more")

    def node_names(self, pool: str) -> list[str]:
        return [pool]


def refuse_options(spec: Message, refusals: dict[str, str]) -> None:
    """`refusals` gives, for each option that an engine cannot honour, why not and what comes nearest."""
    for key, text in refusals.items():
        if key in spec:
            raise Unsupported(key, text)
