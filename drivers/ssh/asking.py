"""Puts a question that several nodes share to the operator, so that one answer does for all."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Hashable

from jobdeck.drivers.protocol import Listener, Question

_RECHECK_SECONDS = 2.0


class SharedQuestions:
    """Each waiting node has the question under its own name, so `node trust` works with any of them."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._answers: dict[Hashable, asyncio.Future[str]] = {}

    async def ask(
        self, subject: Hashable, question: Question, is_moot: Callable[[], Awaitable[bool]]
    ) -> str | None:
        """None once the matter is settled some other way, as by `ssh-add`."""
        shared = self._answers.setdefault(subject, asyncio.get_running_loop().create_future())
        if await is_moot():
            return None
        own = asyncio.create_task(self._put(subject, question, shared))
        try:
            while not (await asyncio.wait([shared], timeout=_RECHECK_SECONDS))[0]:
                if await is_moot() and not shared.done():
                    break
        finally:
            own.cancel()
        self._listener.node_connecting(question.node, "logging in")
        return shared.result() if shared.done() else None

    async def _put(self, subject: Hashable, question: Question, shared: asyncio.Future[str]) -> None:
        answer = await self._listener.ask_operator(question)
        if not shared.done():
            del self._answers[subject]
            shared.set_result(answer)
