"""What a job asks for, and what hub and driver say about one attempt at it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, fields
from typing import Annotated, Literal, NamedTuple

from jobdeck.drivers.agent.frames import Message
from jobdeck.drivers.units import parse_count, parse_duration, parse_positive, parse_size

MAX_SWEEP = 10_000_000

Duration = Annotated[float, parse_duration]
Size = Annotated[int, parse_size]
Count = Annotated[int, parse_count]
Positive = Annotated[int, parse_positive]


def _parse_linger(text: str) -> float | str:
    return text if text == "forever" else parse_duration(text)


def _parse_limit(text: str) -> float:
    if (seconds := parse_duration(text)) <= 0:
        raise ValueError("a time limit must be longer than 0; leave it out for none")
    return seconds


def _parse_array(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,15})-([0-9]{1,15})", text.strip())
    if not match or int(match[1]) > int(match[2]):
        raise ValueError(f"{text!r} is not a range; write it like 1-100, the lower number first")
    if int(match[2]) - int(match[1]) >= MAX_SWEEP:
        raise ValueError(f"a sweep has at most {MAX_SWEEP:,} jobs")
    return int(match[1]), int(match[2])


@dataclass(frozen=True, kw_only=True, slots=True)
class JobSpec:
    """One job, or all jobs of a sweep. The names are those of `jobdeck run`'s options."""

    command: str | list[str]  # text goes to /bin/sh
    name: str | None = None
    pool: str | None = None
    node: str | None = None
    cpus: Positive = 1
    memory: Size = 0
    env: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None
    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    append: bool = False
    merge_stderr: bool = False
    retries: Count = 0
    backoff: Duration = 1.0
    timeout: Annotated[float, _parse_limit] | None = None
    on_timeout: Literal["kill", "hold"] = "kill"
    on_node_loss: Literal["wait", "retry"] = "wait"
    linger: Annotated[float | str, _parse_linger] = 10.0
    after: list[str] = field(default_factory=list)
    priority: int = 0
    label: dict[str, str] = field(default_factory=dict)
    hold: bool = False
    array: Annotated[tuple[int, int], _parse_array] | None = None

    def __post_init__(self) -> None:
        if (
            not self.command
            or not self.command[0]
            or (isinstance(self.command, str) and self.command.isspace())
        ):
            raise ValueError("the command is empty")
        for name in self.env:
            if not name or "=" in name:
                raise ValueError(f"{name!r} cannot be the name of an environment variable")
        if self.merge_stderr and self.stderr:
            raise ValueError("stderr cannot go both to a file of its own and to stdout")

    def to_message(self) -> Message:
        """Only what differs from the defaults, to keep rows and frames small."""
        values = ((name, getattr(self, name), default) for name, default in _DEFAULTS.items())
        return {name: value for name, value, default in values if value != default}


_DEFAULTS = {each.name: getattr(JobSpec(command="-"), each.name) for each in fields(JobSpec)} | {
    "command": None
}


class Launch(NamedTuple):
    token: str
    spec_key: str  # equal for launches with the same spec
    spec: Message
    submit_id: int
    context: Message | None  # the submitter's folder, umask and environment, where the pool shares them
    position: int | None  # in its sweep
    item: str | None


class Order(NamedTuple):
    """Any order but `thaw` makes a node give back a job that it has not started."""

    action: Literal["freeze", "thaw", "end", "recall"]
    serial: int = 0  # reports name the newest serial that the node has obeyed
    grace: float = 0.0
    cause: str = "operator"


class Report(NamedTuple):
    """Where an attempt stands. Times are on the hub's clock."""

    token: str
    phase: Literal["returned", "starting", "running", "frozen", "stopping", "ended"]
    started_at: float | None = None
    ended_at: float | None = None
    serial: int = 0
    reason: str | None = None
    cause: str | None = None  # where the exit status does not tell the story
    exit_code: int | None = None
    signal: str | None = None
    core_dumped: bool = False
    node_fault: bool = False
    cpu: tuple[float, float] | None = None  # user and system seconds
    peak_memory: int | None = None
    offsets: dict[str, int] | None = None  # where output begins in files that are appended to
    excerpts: dict[str, str] | None = None
    recording: bytes | None = None
