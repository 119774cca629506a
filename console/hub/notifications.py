"""Tells webhooks and commands of failures, ended batches and lost nodes."""

from __future__ import annotations

import asyncio
import os
import signal
from contextlib import suppress
from functools import partial

from jobdeck.console.config import Notification
from jobdeck.console.hub.core import Hub
from jobdeck.console.hub.posting import persistently, post
from jobdeck.console.text import plural, printable
from jobdeck.drivers.agent.frames import Message, to_json

_KINDS = {"failed": "job_failed", "batch_end": "batch_end", "node_lost": "node_lost"}
_GATHER_SECONDS = 1.0  # so that a thousand failures are one message
_EVENTS_LISTED = 20
_COMMAND_SECONDS = 60


async def notify_for_ever(hub: Hub) -> None:
    store = hub.store
    while True:
        await asyncio.sleep(_GATHER_SECONDS)
        hub.commit()
        since, newest = store.setting("notified"), store.value("SELECT max(id) FROM events")
        if not hub.config.notify or since == newest:
            continue
        messages = [message for kind in _KINDS if (message := _message(hub, kind, since or 0, newest))]
        await asyncio.gather(
            *(
                _deliver(hub, target, message)
                for message in messages
                for target in hub.config.notify
                if message["event"] in target.on
            )
        )
        store.set("notified", newest)
        hub.ledger.request_commit()


def _message(hub: Hub, kind: str, since: int, until: int) -> Message | None:
    where, bounds = "e.id > ? AND e.id <= ? AND kind = ?", (since, until, kind)
    count = hub.store.value(f"SELECT count(*) FROM events e WHERE {where}", bounds)
    if not count:
        return None
    joined = "events e LEFT JOIN jobs j ON j.id = job"
    query = f"SELECT e.id, job, name, node, detail FROM {joined} WHERE {where} LIMIT ?"
    rows = hub.store.execute(query, (*bounds, _EVENTS_LISTED))
    events = [dict(zip(("id", "job", "name", "node", "detail"), row, strict=True)) for row in rows]
    first = events[0]
    text = {
        "failed": f"job {first['job']} ({first['name']}) failed: {first['detail']}",
        "batch_end": f"batch {first['detail']}",
        "node_lost": f"node {first['node']} is lost: {first['detail']}",
    }[kind]
    more = f" (and {plural(count - 1, 'other')})" if count > 1 else ""
    return {
        "event": _KINDS[kind],
        "text": printable(f"jobdeck: {text}{more}"),
        "count": count,
        "events": events,
    }


async def _deliver(hub: Hub, target: Notification, message: Message) -> None:
    if target.webhook:
        failure = await persistently(partial(post, target.webhook, message))
    else:
        failure = await _run(target.command or [], message)
    if failure:
        hub.ledger.log("notify_failed", f"{message['event']}: {failure}")


async def _run(command: str | list[str], message: Message) -> str | None:
    """What jobs wrote reaches the command only on stdin and in a variable."""
    argv = ["/bin/sh", "-c", command] if isinstance(command, str) else command
    environment = {**os.environ, "JOBDECK_EVENT": message["event"], "JOBDECK_MESSAGE": message["text"]}
    try:
        process = await asyncio.create_subprocess_exec(
            *argv, stdin=asyncio.subprocess.PIPE, env=environment, start_new_session=True
        )
    except OSError as error:
        return f"{argv[0]}: {error.strerror}"
    try:
        await asyncio.wait_for(process.communicate(f"{to_json(message)}\n".encode()), _COMMAND_SECONDS)
    except TimeoutError:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        return f"{argv[0]} ran for over {_COMMAND_SECONDS}s"
    return f"{argv[0]} exited with {process.returncode}" if process.returncode else None
