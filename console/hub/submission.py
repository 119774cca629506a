"""Accepts jobs: all of a submit, or none."""

from __future__ import annotations

import graphlib
import hashlib
import os
import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from jobdeck.console.errors import JobdeckError, suggest
from jobdeck.console.hub.caller import Caller
from jobdeck.console.hub.core import CHUNK, Hub
from jobdeck.console.hub.masking import unmasked
from jobdeck.console.hub.placement import Need
from jobdeck.console.hub.pool import Pool
from jobdeck.console.hub.selection import require_targets
from jobdeck.console.hub.store import storable
from jobdeck.console.schema import KeyPath, convert, expect_mapping
from jobdeck.console.selectors import Ranges, format_ranges
from jobdeck.drivers.agent.frames import Message, to_json
from jobdeck.drivers.agent.layout import fill, has_placeholder, inheritable
from jobdeck.drivers.model import MAX_SWEEP, JobSpec
from jobdeck.drivers.units import format_size

MAX_NAME = 200


@dataclass(slots=True)
class Entry:
    """One job or sweep of a submit."""

    path: KeyPath
    spec: JobSpec
    options: Message
    items: list[str] | None
    pool: Pool
    size: int
    first_job: int = 0
    after_entries: list[Entry] = field(default_factory=list)
    after_jobs: Ranges = field(default_factory=list)

    @property
    def name(self) -> str:
        command = self.spec.command
        program = command.split()[0] if isinstance(command, str) else command[0]
        # The first word of shell text may set a variable, and watchers see names but no arguments.
        return self.spec.name or ("sh" if "=" in program else os.path.basename(program) or program)

    @property
    def need(self) -> Need:
        return Need.of(self.options)


async def submit(
    caller: Caller,
    jobs: list[Message],
    batch: str | None = None,
    context: Message | None = None,
    dry_run: bool = False,
) -> Message:
    """Each of `jobs` has a JobSpec's keys as text, and `items` for a sweep over values.

    `context` is the submitter's `folder`, `umask` and `environment`.
    """
    hub = caller.hub
    if batch is not None and not re.fullmatch(rf"[^@,\0]{{1,{MAX_NAME}}}", batch):
        raise JobdeckError(
            f"a batch's name has 1 to {MAX_NAME} characters, and no @ or comma", path=("batch",)
        )
    entries = []
    for index, raw in enumerate(jobs):
        entries.append(await _check(hub, raw, ("jobs", index)))
        if index % CHUNK == CHUNK - 1:
            await hub.pause()
    if not 0 < sum(entry.size for entry in entries) <= MAX_SWEEP:
        raise JobdeckError(f"a submit has from 1 to {MAX_SWEEP:,} jobs", path=("jobs",))
    hub.commit()
    _link(caller, entries)
    if dry_run:
        return {"count": sum(entry.size for entry in entries)}
    async with hub.submitting:
        try:
            return await _store(caller, entries, batch and storable(batch), context)
        except BaseException:
            hub.store.discard_unpublished()
            raise


async def _check(hub: Hub, raw: Message, path: KeyPath) -> Entry:
    raw = dict(expect_mapping(raw, path))
    items = raw.pop("items", None)
    if original := hub.store.job(raw.pop("clone_of", 0)) if "clone_of" in raw else None:
        raw["env"] = unmasked(raw.get("env") or {}, hub.store.spec_of(original).options.get("env", {}))
    spec = convert(raw, JobSpec, path)
    if items is not None:
        _check_items(items, spec, path)
    size = len(items) if items else spec.array[1] - spec.array[0] + 1 if spec.array else 1
    entry = Entry(path, spec, spec.to_message(), items, _choose_pool(hub, spec, path), size)
    if spec.name and len(spec.name) > MAX_NAME:
        raise JobdeckError(f"a name has at most {MAX_NAME} characters", path=(*path, "name"))
    if size > 1:
        _check_outputs_differ(entry)
    if spec.cpus > 1 or spec.memory:
        await hub.fleet.first_contact(lambda node: node.pool == entry.pool.name)
        _check_fit(entry)
    return entry


def _check_items(items: list[str], spec: JobSpec, path: KeyPath) -> None:
    if spec.array:
        raise JobdeckError("a sweep goes over a range or over items, not both", path=(*path, "array"))
    if not items:
        raise JobdeckError("there is nothing to sweep over", path=(*path, "each_line"))
    for number, item in enumerate(items, 1):
        if "\0" in item or storable(item) != item:
            raise JobdeckError(f"item {number} is not text", path=(*path, "each_line"))


def _choose_pool(hub: Hub, spec: JobSpec, path: KeyPath) -> Pool:
    try:
        pool = hub.fleet.pool(spec.pool)
    except JobdeckError as error:
        raise JobdeckError(str(error), path=(*path, "pool")) from None
    if spec.node is None:
        return pool
    need = Need(spec.node, 0, 0)
    nodes = [node for node in hub.fleet.nodes() if not node.removed and spec.pool in (None, node.pool)]
    for node in nodes:
        if need.allows(node.name):
            return hub.fleet.pools[node.pool]
    if pool.options.node_names(pool.name) is None:  # it may yet join
        return pool
    hint = suggest(spec.node, [node.name for node in nodes])
    raise JobdeckError(f"there is no node {spec.node!r}; {hint}", path=(*path, "node"))


def _check_outputs_differ(entry: Entry) -> None:
    spec = entry.spec
    for stream, named in (("stdout", spec.stdout), ("stderr", spec.stderr)):
        if named is None or spec.append or named.startswith("/dev/"):
            continue
        whole = os.path.join(spec.cwd or "", named)
        repeats = entry.items is not None and len(set(entry.items)) < entry.size
        if not has_placeholder(whole.replace("{item}", "") if repeats else whole):
            message = "jobs of the sweep would overwrite one file; put {index} or {id} in its name, or append"
            raise JobdeckError(message, path=(*entry.path, stream))


def _check_fit(entry: Entry) -> None:
    """Refuses only when all nodes are known. Otherwise the job waits, and says for what."""
    pool, need = entry.pool, entry.need
    nodes = [node for node in pool.nodes.values() if not node.removed and need.allows(node.name)]
    sizes = [(node.name, node.info.cpus, node.info.memory) for node in nodes if node.info]
    if pool.options.node_names(pool.name) is None or len(sizes) < len(nodes):
        return
    if not any(need.could_fit(*size) for size in sizes):
        _, cpus, memory = max(sizes, key=lambda size: (size[1] >= need.cpus, size[2], size[1]))
        most_cpus = max(size[1] for size in sizes)
        key, most = ("cpus", f"{most_cpus} cpus") if need.cpus > cpus else ("memory", format_size(memory))
        raise JobdeckError(
            f"no node of pool {pool.name} could ever fit this; the most is {most}", path=(*entry.path, key)
        )


def _link(caller: Caller, entries: list[Entry]) -> None:
    """A word of `after` is the name of other jobs in this submit, or else a selector."""
    by_name: dict[str, list[Entry]] = {}
    for entry in entries if len(entries) > 1 else ():
        if entry.spec.name:
            by_name.setdefault(entry.spec.name, []).append(entry)
    for entry in entries:
        for index, word in enumerate(entry.spec.after):
            path = (*entry.path, "after", index)
            if word in by_name:
                entry.after_entries += by_name[word]
            elif by_name and not re.match(r"[0-9][0-9,-]*$|last$|all$|.*=", word):
                raise JobdeckError(
                    f"no job here is named {word!r}; {suggest(word, list(by_name))}", path=path
                )
            else:
                try:
                    entry.after_jobs += require_targets(caller, [word])
                except JobdeckError as error:
                    raise JobdeckError(str(error), path=path) from None
    graph = {
        entry.path: [other.path for other in entry.after_entries] for entry in entries if entry.after_entries
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        cycle = [entries[path[1]] for path in reversed(error.args[1])]
        names = " after ".join(entry.name for entry in cycle[:20])
        raise JobdeckError(f"these wait for each other: {names}", path=(*cycle[0].path, "after")) from None


async def _store(caller: Caller, entries: list[Entry], batch: str | None, context: Message | None) -> Message:
    hub, store = caller.hub, caller.hub.store
    submit_id = (store.value("SELECT max(id) FROM submits") or 0) + 1
    first = next_job = store.last_job + 1
    for entry in entries:
        entry.first_job = next_job
        next_job += entry.size
    last = next_job - 1
    inherits = context is not None and any(entry.pool.options.shared_filesystem for entry in entries)
    rows = (row for entry in entries for row in _job_rows(hub, entry, submit_id, inherits))
    columns = "id, spec, position, item, name, priority, state, blocked, lane"
    while chunk := list(islice(rows, CHUNK)):
        store.execute_many(f"INSERT INTO jobs ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", chunk)
        if chunk[-1][0] != last:
            await hub.pause()
    run = (store.value("SELECT max(run) FROM submits WHERE batch = ?", (batch,)) or 0) + 1 if batch else None
    environment = _store_environment(hub, context) if context and inherits else None
    folder = to_json(context["folder"] if context and inherits else None)
    row = (
        submit_id,
        first,
        last,
        batch,
        run,
        time.time(),
        caller.actor,
        folder,
        caller.terminal,
        environment,
    )
    store.execute("INSERT INTO submits VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
    store.publish(last)
    counts: Counter[tuple[int, str]] = Counter()
    for entry in entries:
        counts[submit_id, "held" if entry.spec.hold else "queued"] += entry.size
        hub.scheduler.arrived(
            entry.pool.name, store.lane_for(entry.pool.name, entry.need), entry.spec.priority
        )
    store.add_counts(counts)
    hub.dependencies.review_new(first)
    hub.ledger.log("submit", format_ranges([(first, last)]), caller.actor)
    return {
        "first": first,
        "last": last,
        "count": last - first + 1,
        "batch": batch,
        "run": run,
        "submit": submit_id,
    }


def _store_environment(hub: Hub, context: Message) -> int:
    """Submits from one shell share a row."""
    text = to_json({"umask": context["umask"], "environment": inheritable(context["environment"])})
    digest = hashlib.sha256(text.encode()).digest()
    hub.store.execute("INSERT OR IGNORE INTO environments (digest, context) VALUES (?, ?)", (digest, text))
    return int(hub.store.value("SELECT id FROM environments WHERE digest = ?", (digest,)))


def _job_rows(hub: Hub, entry: Entry, submit_id: int, inherits: bool) -> Iterator[tuple[object, ...]]:
    """Stores what the entry's jobs share, then gives their rows."""
    store, spec, first = hub.store, entry.spec, entry.first_job
    lane = store.lane_for(entry.pool.name, entry.need)
    options = entry.options
    if inherits and entry.pool.options.shared_filesystem:
        options["inherits"] = True
    name = storable(entry.name)[:MAX_NAME]
    shared = (first, submit_id, first + entry.size - 1, entry.pool.name, lane, name, to_json(options))
    store.execute("INSERT INTO specs VALUES (?, ?, ?, ?, ?, ?, ?)", shared)
    for key, value in spec.label.items():
        store.execute(
            "INSERT OR IGNORE INTO labels VALUES (?, ?, ?)", (storable(key), storable(value), first)
        )
    if spec.after:
        store.execute_many("INSERT INTO needs VALUES (?, ?, ?, ?, 'waiting')", list(_needs(hub, entry)))
    rest = (
        spec.priority,
        "held" if spec.hold else "queued",
        bool(spec.after),
        None if spec.hold or spec.after else lane,
    )
    if not entry.items and not spec.array:
        yield (first, first, None, None, name, *rest)
        return
    templated = has_placeholder(name)
    for offset in range(entry.size):
        position = offset + (spec.array[0] if spec.array else 1)
        item = entry.items[offset] if entry.items else None
        own_name = (
            fill(name, first + offset, position, item)[:MAX_NAME] if templated else f"{name}[{position}]"
        )
        yield (first + offset, first, position, item, own_name, *rest)


def _needs(hub: Hub, entry: Entry) -> Iterator[tuple[int, int, int, int]]:
    for other in entry.after_entries:
        yield entry.first_job, other.first_job, other.first_job, other.first_job + other.size - 1
    query = "SELECT id, last_job FROM specs WHERE id BETWEEN (SELECT max(id) FROM specs WHERE id <= ?) AND ?"
    for first, last in entry.after_jobs:
        for upstream, end in hub.store.execute(query, (first, last)):
            yield entry.first_job, upstream, max(first, upstream), min(last, end)
