"""The reads that the console and the wall subscribe to."""

from __future__ import annotations

from collections.abc import Callable

from jobdeck.console import VERSION
from jobdeck.console.hub.caller import Caller
from jobdeck.console.hub.core import Hub
from jobdeck.console.hub.job import Job
from jobdeck.console.hub.selection import Selection
from jobdeck.console.hub.views import MAX_PAGE, Describer, warnings
from jobdeck.console.hub.waiting import tally
from jobdeck.drivers.agent.frames import Message


def screen_row(hub: Hub, describer: Describer, job: Job) -> Message:
    """With what a table on a screen shows besides."""
    spec = hub.store.spec(job.spec)
    live = hub.fleet.usage.get(job.id)
    return {
        **describer.job(job),
        "submit": spec.submit,
        "tries_left": spec.options.get("retries", 0) - job.retries_used,
        "cpus": spec.cpus,
        "memory_limit": spec.memory or None,
        "memory": live.memory if live else None,
        "cpu_history": list(live.cpu_history) if live else [],
    }


def window(caller: Caller, selector: list[str], offset: int, limit: int) -> Message:
    """Some rows of the matches, newest first, and how many match in all."""
    store = caller.hub.store
    selection = Selection(caller, selector)
    sql, parameters = selection.condition
    if selection.filter.sql == "1":
        total = sum(tally(store, selection.targets()).values())
    else:
        total = store.value(
            f"SELECT count(*) FROM jobs WHERE ({sql}) AND +id <= ?", (*parameters, store.last_job)
        )
    jobs = store.jobs(
        sql, parameters, f"ORDER BY id DESC LIMIT {min(int(limit), MAX_PAGE)} OFFSET {int(offset)}"
    )
    describer = Describer(caller.hub)
    return {
        "total": total,
        "offset": offset,
        "rows": [screen_row(caller.hub, describer, job) for job in jobs],
    }


def summary(caller: Caller) -> Message:
    hub = caller.hub
    everyone = hub.fleet.nodes()
    up = [node for node in everyone if node.connection == "up" and node.info]
    loads = [(node.loads[-1]["cpu_percent"], node.info.cpus) for node in up if node.loads and node.info]
    return {
        "version": VERSION,
        "counts": hub.store.counts(),
        "nodes": len(everyone),
        "nodes_up": len(up),
        "cpus": sum(node.info.cpus for node in up if node.info),
        "cpus_used": sum(node.cpus_taken - node.cpus_leased for node in up),
        "cpu_percent": round(sum(p * n for p, n in loads) / sum(n for _, n in loads), 1) if loads else None,
        "pools": [pool.name for pool in hub.fleet.pools.values() if not pool.removed],
        "warnings": warnings(hub),
    }


READS: dict[str, Callable[..., object]] = {"summary": summary, "window": window}
