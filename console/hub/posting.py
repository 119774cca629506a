"""Sends JSON to a URL, and keeps trying for a while."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from http.client import HTTPException

from jobdeck.drivers.agent.frames import Message, to_json

_TIMEOUT_SECONDS = 10
_PAUSES = (0.1, 0.5, 2, 5, 15, 30, 60, 60, 120, 300)


async def post(url: str, body: Message, headers: dict[str, str] | None = None) -> None:
    from urllib import request  # most hubs never need it

    class NoRedirects(request.HTTPRedirectHandler):  # one would drop the body, and hand on the key
        def redirect_request(self, *_: object) -> None:
            return None

    def send() -> None:
        sent = request.Request(
            url, to_json(body).encode(), {"Content-Type": "application/json", **(headers or {})}
        )
        request.build_opener(NoRedirects).open(sent, timeout=_TIMEOUT_SECONDS).close()

    await asyncio.to_thread(send)


async def persistently(attempt: Callable[[], Awaitable[None]]) -> str | None:
    """Returns the last error, once about ten minutes of tries have failed."""
    for pause in (*_PAUSES, 0):
        try:
            await attempt()
            return None
        except (OSError, HTTPException, ValueError) as error:
            failure = str(error) or type(error).__name__
        await asyncio.sleep(pause)
    return failure
