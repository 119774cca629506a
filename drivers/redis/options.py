from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from jobdeck.drivers.nodes.options import NodeOptions
from jobdeck.drivers.protocol import Driver, PoolContext
from jobdeck.drivers.redis.address import Address


@dataclass(frozen=True, kw_only=True)
class RedisOptions(NodeOptions, Address):
    secret_file: Path | None = None  # by default POOL.key in the config folder

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check()

    def create(self, context: PoolContext) -> Driver:
        from jobdeck.drivers.nodes.driver import NodeDriver
        from jobdeck.drivers.redis.link import RedisLink

        return NodeDriver(RedisLink(self, context), self, context)
