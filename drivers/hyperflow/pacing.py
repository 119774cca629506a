"""A workflow may have a great many tasks, and the hub must go on answering while they are worked through."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence

from jobdeck.drivers.engines.batching import T, batches

_AT_ONCE = 500


async def in_turns(items: Sequence[T]) -> AsyncIterator[Sequence[T]]:
    """Others get the loop between one batch and the next."""
    for number, some in enumerate(batches(items, _AT_ONCE)):
        if number:
            await asyncio.sleep(0)
        yield some
