from __future__ import annotations

import asyncio
import os
import pwd

from jobdeck.drivers.agent.attach import attach
from jobdeck.drivers.agent.spool import Spool
from jobdeck.drivers.nodes.link import Backoff, Serve, StreamChannel
from jobdeck.drivers.protocol import PoolContext


class LocalLink:
    def __init__(self, context: PoolContext) -> None:
        self._context = context
        self._backoff = Backoff(first=0.02, longest=5)

    async def run(self, serve: Serve) -> None:
        context = self._context
        spool = Spool.of(str(context.state_folder), context.hub_id, context.name, context.name)
        while True:
            try:
                connection = await asyncio.to_thread(attach, spool, login_environment(), 0o022)
            except OSError as error:
                context.listener.node_unreachable(context.name, str(error))
            else:
                await serve(context.name, StreamChannel(*await asyncio.open_unix_connection(sock=connection)))
            await self._backoff.pause()

    def reconnect(self) -> None:
        self._backoff.cut_short()


def login_environment() -> dict[str, str]:
    """Made afresh, because the hub's own is that of whichever client happened to start it."""
    environment = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": os.path.expanduser("~")}
    try:
        user = pwd.getpwuid(os.getuid())
    except KeyError:  # usual in containers
        return environment
    return {**environment, "USER": user.pw_name, "LOGNAME": user.pw_name, "SHELL": user.pw_shell}
