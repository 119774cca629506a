"""Names and paths of an attempt, which the hub and the node must work out alike."""

from __future__ import annotations

import os
import re

from .frames import Message

PROTOCOL = 1
TOKEN_VARIABLE = "JOBDECK_TOKEN"
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_LOGIN_ONLY = frozenset({"DISPLAY", "TMUX", "TMUX_PANE", "XDG_RUNTIME_DIR", "HOSTNAME"})
_OF_ONE_JOB = frozenset(
    {"JOBDECK_JOB_ID", "JOBDECK_ATTEMPT", "JOBDECK_INDEX", "JOBDECK_ITEM", TOKEN_VARIABLE}
)


def make_token(hub: str, job: int, attempt: int) -> str:
    return f"{hub}-{job}-{attempt}"


def split_token(token: str) -> tuple[int, int]:
    _, job, attempt = token.split("-")
    return int(job), int(attempt)


def inheritable(environment: dict[str, str]) -> dict[str, str]:
    """The environment without what belongs to one login, or to the job that made this call."""
    return {
        name: value
        for name, value in environment.items()
        if name not in _LOGIN_ONLY and name not in _OF_ONE_JOB and not name.startswith("SSH_")
    }


def sweep_values(spec: Message, job: int, index: int | None, item: str | None) -> dict[str, str]:
    """What each placeholder stands for. In a matrix, the last parameter changes fastest."""
    if index is None:
        return {}
    parameters = {}
    rest = index - 1
    for name, choices in reversed(spec.get("matrix", {}).items()):
        rest, choice = divmod(rest, len(choices))
        parameters[name] = choices[choice]
    if parameters:
        item = ",".join(f"{name}={parameters[name]}" for name in spec["matrix"])
    return {"id": str(job), "index": str(index), "item": str(index) if item is None else item, **parameters}


def placeholders_in(text: str) -> set[str]:
    return set(_PLACEHOLDER.findall(text))


def fill(text: str, values: dict[str, str]) -> str:
    """In one pass, so that a value's own braces stay."""
    if not values or "{" not in text:
        return text
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), text)


class AttemptLayout:
    """`site` has the node's `root` and `home`. `folder` is the submitter's, where the node shares it."""

    def __init__(
        self,
        site: Message,
        spec: Message,
        folder: str | None,
        token: str,
        index: int | None,
        item: str | None,
    ) -> None:
        self.job, self.attempt = split_token(token)
        self.values = sweep_values(spec, self.job, index, item)
        self._spec = spec
        self._token = token
        self._home: str = site["home"]
        self.log_stem = f"{site['root']}/logs/{self.job}.{self.attempt}"
        self.fresh_folder = folder is None and not spec.get("cwd")
        self.workdir = folder or f"{site.get('work') or site['root'] + '/work'}/{self.job}.{self.attempt}"
        if spec.get("cwd"):
            self.workdir = self._path(folder or self._home, spec["cwd"])

        self._given: dict[str, str] = site.get("paths", {})  # by an engine, for a job from outside
        self.workdir = self._given.get("workdir", self.workdir)
        self.fresh_folder &= "workdir" not in self._given

    def fill(self, text: str) -> str:
        return fill(text, self.values)

    def _path(self, base: str, written: str) -> str:
        """A file has no shell to expand `~`, and the hub's shell would not know the node's home."""
        if written == "~" or written.startswith("~/"):
            return self._home + self.fill(written[1:])
        return os.path.join(base, self.fill(written))

    def variables(self) -> dict[str, str]:
        """What a job is told about itself, on any pool."""
        own = {
            "JOBDECK_JOB_ID": str(self.job),
            "JOBDECK_ATTEMPT": str(self.attempt),
            TOKEN_VARIABLE: self._token,
        }
        if self.values:
            own.update(JOBDECK_INDEX=self.values["index"], JOBDECK_ITEM=self.values["item"])
            own.update(
                (f"JOBDECK_PARAM_{name.upper()}", self.values[name]) for name in self._spec.get("matrix", ())
            )
        return own

    def argv(self) -> list[str]:
        command = self._spec["command"]
        return ["/bin/sh", "-c", "--", command] if isinstance(command, str) else [*map(self.fill, command)]

    def named_path(self, stream: str) -> str | None:
        named = self._spec.get(stream)
        return self._path(self.workdir, named) if named else None

    def output_path(self, stream: str) -> str:
        if stream == "stderr" and self._spec.get("merge_stderr"):
            stream = "stdout"
        return self._given.get(stream) or self.named_path(stream) or f"{self.log_stem}.{stream[3:]}"

    def sent(self) -> list[tuple[str, str]]:
        """Each source on the hub's machine, with its name in the job's folder."""
        sources = (os.path.join(self._spec["origin"], self.fill(each)) for each in self._spec.get("send", ()))
        return [(source, os.path.basename(os.path.normpath(source))) for source in sources]

    def fetched(self) -> list[str]:
        return [os.path.normpath(self.fill(each)) for each in self._spec.get("fetch", ())]

    def fetch_folder(self) -> str:
        return os.path.normpath(
            os.path.join(self._spec["origin"], self.fill(self._spec.get("fetch_to", ".")))
        )
