"""What happens to a job, as a pure function: (job, event) -> (job, commands)."""

from __future__ import annotations

import json
from typing import NamedTuple

from jobdeck.console.hub.job import Job
from jobdeck.console.states import ENDED
from jobdeck.drivers.agent.frames import Message, to_json
from jobdeck.drivers.model import Order, Report
from jobdeck.drivers.units import format_duration, format_size

LONGEST_BACKOFF = 300.0


class Hold(NamedTuple):
    evict: bool = False
    grace: float = 10.0


class Release(NamedTuple):
    pass


class Retry(NamedTuple):
    force: bool = False
    may_run_twice: bool = False
    blocked: bool = False
    memory: int | None = None  # from now on
    avoid: tuple[str, ...] = ()


class Kill(NamedTuple):
    grace: float = 10.0


class Place(NamedTuple):
    site: int
    ahead: bool


class Heard(NamedTuple):
    report: Report
    jitter: float = 0.0  # from 0 to 1


class OutOfReach(NamedTuple):
    reason: str


class Resynced(NamedTuple):
    """The node is back, and may have missed an order."""


class Lost(NamedTuple):
    reason: str
    requeue: bool = False  # without using up a retry


class Dependencies(NamedTuple):
    status: str  # waiting, met or broken
    reason: str | None = None


class BackoffOver(NamedTuple):
    pass


Event = (
    Hold | Release | Retry | Kill | Place | Heard | OutOfReach | Resynced | Lost | Dependencies | BackoffOver
)


class Start(NamedTuple):
    pass


class Archive(NamedTuple):
    """Keep this ended attempt, since the job's row moves on to the next."""

    attempt: Job


Command = Start | Order | Archive
Step = tuple[Job, tuple[Command, ...]]


class Refused(Exception):
    """The operator's action does not apply to a job in this state."""


def step(job: Job, options: Message, event: Event, now: float) -> Step:
    match event:
        case Heard():
            return _heard(job, options, event, now) if job.placed else (job, ())
        case Place():
            assert job.eligible
            state = "queued" if event.ahead else "starting"
            placed = job._replace(
                state=state, attempt=job.attempt + 1, site=event.site, placed=True, reason=None
            )
            return placed, (Start(),)
        case Hold():
            return _hold(job, event)
        case Release():
            return _release(job)
        case Retry():
            return _retry(job, event, now)
        case Kill():
            return _kill(job, event, now)
        case OutOfReach():
            return (job._replace(state="unknown", reason=event.reason) if job.placed else job), ()
        case Resynced():
            return job, ((_order_for(job),) if job.placed and job.pending else ())
        case Lost():
            return _lost(job, options, event, now) if job.placed else (job, ())
        case Dependencies():
            return _dependencies(job, event, now), ()
        case BackoffOver():
            return job._replace(not_before=None), ()


def _order_for(job: Job) -> Order:
    if job.pending in ("kill", "evict"):
        return Order("end", job.serial, job.grace or 0.0)
    return Order("freeze" if job.pending == "hold" else "thaw", job.serial)


def _tell_node(job: Job, pending: str, grace: float | None = None) -> Step:
    if grace is not None and job.grace is not None:
        grace = min(grace, job.grace)
    if (job.pending, job.grace) == (pending, grace):
        return job, ()
    job = job._replace(pending=pending, grace=grace, serial=job.serial + 1)
    if grace is not None and job.state in ("running", "frozen"):
        job = job._replace(state="stopping", reason=None)
    return job, (_order_for(job),)


def _refuse_if_ending(job: Job) -> None:
    if job.state in ENDED:
        raise Refused("it has ended")
    if job.state == "stopping" or job.pending in ("kill", "evict"):
        raise Refused("it is being ended")


def _hold(job: Job, event: Hold) -> Step:
    if event.evict and job.pending == "evict":
        return _tell_node(job, "evict", event.grace)
    _refuse_if_ending(job)
    if not job.placed:
        return job._replace(state="held"), ()
    if event.evict:
        return _tell_node(job, "evict", event.grace)
    return (job, ()) if job.state == "frozen" and not job.pending else _tell_node(job, "hold")


def _release(job: Job) -> Step:
    _refuse_if_ending(job)
    if job.state == "held":
        return job._replace(state="queued"), ()
    if job.state in ("frozen", "unknown") or job.pending:
        return _tell_node(job, "release")
    return job, ()


def _kill(job: Job, event: Kill, now: float) -> Step:
    if job.state in ENDED:
        return job, ()
    if job.placed:
        return _tell_node(job, "kill", event.grace)
    return _killed_unstarted(job, now), ()


def _killed_unstarted(job: Job, now: float) -> Job:
    reason = "killed while it waited"
    return job._replace(state="killed", cause="operator", reason=reason, ended_at=now, not_before=None)


def _retry(job: Job, event: Retry, now: float) -> Step:
    if job.state == "queued":
        return job._replace(not_before=None), ()
    if job.state == "unknown" and not event.may_run_twice:
        raise Refused("it may still be running; add --may-run-twice")
    if job.state == "succeeded" and not event.force:
        raise Refused("it succeeded; add --force to run it again")
    if job.state == "unknown":
        job = _as_lost(job, "given up for a retry", now)
    elif job.state not in ENDED:
        raise Refused("it has not ended")
    commands = (Archive(job),) if job.site is not None else ()
    override = json.loads(job.override or "{}")
    override = {"memory": event.memory or override.get("memory"), "avoid": sorted(event.avoid)}
    changed = {key: value for key, value in override.items() if value}
    job = _waiting(job, "queued")._replace(override=to_json(changed) if changed else None)
    return job._replace(retries_used=0, blocked=event.blocked), commands


def _waiting(job: Job, state: str, reason: str | None = None) -> Job:
    """The job with no attempt under way."""
    return Job(
        *job[:6], state, job.attempt, reason=reason, retries_used=job.retries_used, override=job.override
    )


def _heard(job: Job, options: Message, event: Heard, now: float) -> Step:
    report = event.report
    if report.phase == "ended":
        return _conclude(_with_result(job, options, report), options, event.jitter, now)
    if report.phase == "returned":
        back = _waiting(job, "held" if job.pending in ("hold", "evict") else "queued")
        back = back._replace(attempt=job.attempt - 1)
        return (_killed_unstarted(back, now) if job.pending == "kill" else back), ()
    ending = job.pending in ("kill", "evict")
    return job._replace(
        state="stopping" if ending else report.phase,
        reason=report.reason,
        started_at=job.started_at or report.started_at,
        details=_details(report),
        pending=job.pending if ending or report.serial < job.serial else None,
    ), ()


def _details(report: Report) -> str | None:
    if not report.offsets and not report.core_dumped:
        return None
    return to_json({"offsets": report.offsets or {}, "core_dumped": report.core_dumped})


def _with_result(job: Job, options: Message, report: Report) -> Job:
    cause = report.cause or ("signal" if report.signal else "exit")
    succeeded = cause == "exit" and report.exit_code == 0
    assert report.started_at is not None and report.ended_at is not None
    started_at = job.started_at or report.started_at
    cpu_user, cpu_system = report.cpu or (None, None)
    return job._replace(
        state="succeeded" if succeeded else "killed" if cause == "operator" else "failed",
        placed=False,
        cause=cause,
        reason=report.reason if succeeded else _explain(job, cause, report, options),
        exit_code=report.exit_code,
        signal=report.signal,
        started_at=started_at,
        ended_at=started_at + (report.ended_at - report.started_at),
        cpu_user=cpu_user,
        cpu_system=cpu_system,
        peak_memory=report.peak_memory,
        details=_details(report),
    )


def _explain(job: Job, cause: str, report: Report, options: Message) -> str | None:
    if cause == "exit":
        words = f"exit code {report.exit_code}"
    elif cause == "signal":
        words = f"ended by {report.signal}" + (" (core dumped)" if report.core_dumped else "")
    elif cause == "memory" and "memory" in options and not report.reason:
        words = f"out of memory at {format_size(options['memory'])}"
    elif cause == "timeout" and "timeout" in options:
        words = f"ran past its time limit of {format_duration(options['timeout'])}"
    elif cause == "operator":
        words = f"{'evicted' if job.pending == 'evict' else 'killed'} by an operator"
    else:
        return report.reason
    return f"{words}; {report.reason}" if report.reason else words


def _conclude(ended: Job, options: Message, jitter: float, now: float) -> Step:
    pending = ended.pending
    if pending or ended.serial:
        ended = ended._replace(pending=None, grace=None, serial=0)
    if ended.state == "killed" and pending == "evict":
        return _waiting(ended, "held", "evicted"), (Archive(ended),)
    if ended.state != "failed" or pending == "kill" or ended.retries_used >= options.get("retries", 0):
        return ended, ()
    first_pause = options.get("backoff", 1.0)
    pause = min(first_pause * 2 ** min(ended.retries_used, 30), max(LONGEST_BACKOFF, first_pause))
    again = _waiting(ended, "held" if pending in ("hold", "evict") else "queued", ended.reason)
    not_before = now + pause * (1 + jitter / 4) if pause else None
    return again._replace(retries_used=ended.retries_used + 1, not_before=not_before), (Archive(ended),)


def _as_lost(job: Job, reason: str, now: float) -> Job:
    return job._replace(state="failed", placed=False, cause="lost", reason=reason, ended_at=now)


def _lost(job: Job, options: Message, event: Lost, now: float) -> Step:
    lost = _as_lost(job, event.reason, now)
    if event.requeue and job.pending != "kill":
        state = "held" if job.pending in ("hold", "evict") else "queued"
        return _waiting(lost, state, event.reason), (Archive(lost),)
    return _conclude(lost, options, 0.0, now)


def _dependencies(job: Job, event: Dependencies, now: float) -> Job:
    if event.status == "broken":
        if job.blocked and job.state in ("queued", "held"):
            # A hold is remembered, so that a revived job does not start behind the operator's back.
            details = '{"held":true}' if job.state == "held" else None
            skipped = job._replace(state="skipped", cause="dependency", reason=event.reason)
            return skipped._replace(ended_at=now, details=details)
        return job
    if job.state == "skipped":
        job = _waiting(job, "held" if job.details else "queued")
    elif job.placed or job.state in ENDED:
        return job
    return job._replace(blocked=event.status != "met")
