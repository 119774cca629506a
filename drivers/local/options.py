from __future__ import annotations

from dataclasses import dataclass

from jobdeck.drivers.nodes.options import NodeOptions
from jobdeck.drivers.protocol import Driver, PoolContext


@dataclass(frozen=True, kw_only=True)
class LocalOptions(NodeOptions):
    shared_filesystem: bool = True

    def node_names(self, pool: str) -> list[str]:
        # Not the host's name, which may change and may be listed in an SSH pool as well.
        return [pool]

    def shell_command(self, node: str) -> list[str]:
        return []

    def create(self, context: PoolContext) -> Driver:
        from jobdeck.drivers.local.link import LocalLink
        from jobdeck.drivers.nodes.driver import NodeDriver

        return NodeDriver(LocalLink(context), self, context)
