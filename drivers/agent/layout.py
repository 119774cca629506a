"""Names and paths of an attempt, which the hub and the node must work out alike."""

from __future__ import annotations

import os
import re

from .frames import Message

PROTOCOL = 1
TOKEN_VARIABLE = "JOBDECK_TOKEN"
_PLACEHOLDER = re.compile(r"\{(item|index|id)\}")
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


def has_placeholder(text: str) -> bool:
    return _PLACEHOLDER.search(text) is not None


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
        root = site["root"]
        self.job, self.attempt = split_token(token)
        self.index = index
        self.item = item
        self._spec = spec
        self._log_stem = f"{root}/logs/{self.job}.{self.attempt}"
        self.fresh_folder = folder is None and not spec.get("cwd")
        self.workdir = folder or f"{root}/work/{self.job}.{self.attempt}"
        if spec.get("cwd"):
            self.workdir = os.path.join(folder or site["home"], self.fill(spec["cwd"]))

    def fill(self, text: str) -> str:
        return fill(text, self.job, self.index, self.item)

    def named_path(self, stream: str) -> str | None:
        named = self._spec.get(stream)
        return os.path.join(self.workdir, self.fill(named)) if named else None

    def output_path(self, stream: str) -> str:
        if stream == "stderr" and self._spec.get("merge_stderr"):
            stream = "stdout"
        return self.named_path(stream) or f"{self._log_stem}.{stream[3:]}"


def fill(text: str, job: int, index: int | None, item: str | None) -> str:
    """Replace a sweep's placeholders, in one pass so that an item's own braces stay."""
    if index is None or "{" not in text:
        return text
    values = {"id": str(job), "index": str(index), "item": str(index) if item is None else item}
    return _PLACEHOLDER.sub(lambda match: values[match[1]], text)
