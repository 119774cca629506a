"""Keeps one SSH connection to each node, with one channel that ends at its agent."""

from __future__ import annotations

import asyncio

from jobdeck.drivers.nodes.link import Backoff, Serve
from jobdeck.drivers.protocol import PoolContext
from jobdeck.drivers.ssh.deploy import reach_agent
from jobdeck.drivers.ssh.options import SshOptions
from jobdeck.drivers.ssh.remote import Refused, Unreachable


class SshLink:
    def __init__(self, options: SshOptions, context: PoolContext) -> None:
        self._python = options.python
        self._context = context
        self._dialer = options.dialer(context, options.silence)
        self._backoffs = {
            node: Backoff() for node in (*options.node_names(context.name), *context.leftover_nodes)
        }
        self._mended = asyncio.Event()  # replaced each time that it is set

    async def run(self, serve: Serve) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for node in self._backoffs:
                    group.create_task(self._keep_in_reach(node, serve))
        finally:
            self._dialer.close()

    def reconnect(self) -> None:
        self._dialer.forget_refusals()
        self._mended.set()
        self._mended = asyncio.Event()
        for backoff in self._backoffs.values():
            backoff.cut_short()

    async def _keep_in_reach(self, node: str, serve: Serve) -> None:
        context, listener = self._context, self._context.listener
        while True:
            mended = self._mended
            try:
                async with self._dialer.connect(node) as connection:
                    await serve(
                        node, await reach_agent(connection, self._python, context.hub_id, context.name, node)
                    )
                mended = self._mended
            except Refused as error:
                listener.node_unreachable(node, f"{error}; then run `jobdeck node trust {node}`")
                await (self._mended if error.by_operator else mended).wait()
            except Unreachable as error:
                listener.node_unreachable(node, str(error))
            if not mended.is_set():
                await self._backoffs[node].pause()
            if mended.is_set():
                listener.node_connecting(node, "trying again")
