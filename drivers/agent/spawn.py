"""Starts a job's main process, with its folder, files and environment."""

from __future__ import annotations

import errno
import os
import shutil
import signal
from contextlib import suppress

from .frames import Message
from .layout import TOKEN_VARIABLE, AttemptLayout

_EXCERPT_BYTES = 2048
PRIVATE_UMASK = 0o077
# Python ignores these two, and ignored signals outlive exec. The agent has reset all others.
_IGNORED_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ)


class LaunchError(Exception):
    def __init__(self, reason: str, cause: str = "launch", node_fault: bool = False) -> None:
        super().__init__(reason)
        self.cause = cause
        self.node_fault = node_fault


class Recipe:
    """What all jobs of one spec share, prepared once."""

    def __init__(self, site: Message, spec: Message, context: Message) -> None:
        self.site = site
        self.spec = spec
        self.folder: str | None = context.get("folder")
        self.umask: int = context["umask"]
        environment = {**context["environment"], **spec.get("env", {})}
        self.path: str = environment.get("PATH", os.defpath)
        self.environment = {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}


class Launch:
    def __init__(self, recipe: Recipe, token: str, index: int | None, item: str | None) -> None:
        self.spec = recipe.spec
        self.token = token
        self.layout = AttemptLayout(recipe.site, recipe.spec, recipe.folder, token, index, item)
        self.offsets: dict[str, int] = {}
        self._recipe = recipe
        self._files: dict[str, int] = {}

    def spawn(self) -> int:
        os.umask(self._recipe.umask)
        try:
            self._enter_folder()
            self._open_files()
            return self._execute()
        finally:
            os.umask(PRIVATE_UMASK)

    def _enter_folder(self) -> None:
        workdir = self.layout.workdir
        try:
            if self.layout.fresh_folder:
                os.mkdir(workdir)
            os.chdir(workdir)
        except OSError as error:
            reason = f"cannot use the folder {workdir}: {error.strerror}"
            raise LaunchError(reason, node_fault=self.layout.fresh_folder) from None

    def _open_files(self) -> None:
        stdin = self.layout.named_path("stdin")
        if stdin:
            try:
                self._files["stdin"] = _open(stdin, os.O_RDONLY)
            except OSError as error:
                raise LaunchError(f"cannot read the input {stdin}: {error.strerror}", "input") from None
        stdout, stderr = self.layout.output_path("stdout"), self.layout.output_path("stderr")
        self._open_output("stdout", stdout)
        if stderr != stdout:
            self._open_output("stderr", stderr)

    def _open_output(self, stream: str, path: str) -> None:
        named = bool(self.spec.get(stream))
        append = named and self.spec.get("append")
        try:
            if named:
                # Appending always, so that two names for one file do not write over each other.
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if append else os.O_TRUNC)
                self._files[stream] = _open(path, flags)
            else:
                self._files[stream] = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        except OSError as error:
            raise LaunchError(f"cannot write to {path}: {error.strerror}", node_fault=not named) from None
        if append:
            self.offsets[stream] = os.fstat(self._files[stream]).st_size

    def _execute(self) -> int:
        command = self.spec["command"]
        argv = (
            ["/bin/sh", "-c", "--", command]
            if isinstance(command, str)
            else [*map(self.layout.fill, command)]
        )
        program = argv[0] if "/" in argv[0] else shutil.which(argv[0], path=self._recipe.path)
        if program is None:
            raise LaunchError(f"program not found: {argv[0]}")
        try:
            try:
                return self._posix_spawn(program, argv)
            except OSError as error:
                if error.errno != errno.ENOEXEC or not _is_text(program):
                    raise
                return self._posix_spawn("/bin/sh", ["sh", program, *argv[1:]])  # a script with no #! line
        except FileNotFoundError:
            missing = "interpreter not found for" if os.path.exists(program) else "program not found:"
            raise LaunchError(f"{missing} {argv[0]}") from None
        except OSError as error:
            exhausted = error.errno in (errno.EAGAIN, errno.ENOMEM)
            raise LaunchError(f"cannot run {argv[0]}: {error.strerror}", node_fault=exhausted) from None

    def _posix_spawn(self, program: str, argv: list[str]) -> int:
        files = self._files
        actions = [
            (os.POSIX_SPAWN_DUP2, files["stdout"], 1),
            (os.POSIX_SPAWN_DUP2, files.get("stderr", files["stdout"]), 2),
        ]
        if "stdin" in files:  # otherwise it is the keeper's own, /dev/null
            actions.append((os.POSIX_SPAWN_DUP2, files["stdin"], 0))
        return os.posix_spawn(
            program, argv, self._environment(), file_actions=actions, setsid=True, setsigdef=_IGNORED_SIGNALS
        )

    def _environment(self) -> dict[bytes, bytes]:
        layout = self.layout
        environment = self._recipe.environment.copy()
        environment[b"PWD"] = os.fsencode(layout.workdir)
        environment[b"JOBDECK_JOB_ID"] = b"%d" % layout.job
        environment[b"JOBDECK_ATTEMPT"] = b"%d" % layout.attempt
        environment[TOKEN_VARIABLE.encode()] = self.token.encode()
        if layout.index is not None:
            environment[b"JOBDECK_INDEX"] = b"%d" % layout.index
            environment[b"JOBDECK_ITEM"] = os.fsencode(layout.fill("{item}"))
        return environment

    def tidy(self) -> dict[str, str]:
        """Remove our own logs and folder where they stayed empty. Returns the end of each output."""
        excerpts = {}
        for stream, descriptor in self._files.items():
            with suppress(OSError):  # the job may have moved or removed anything
                try:
                    size = os.fstat(descriptor).st_size
                finally:
                    os.close(descriptor)
                if stream == "stdin":
                    continue
                start = self.offsets.get(stream, 0)
                if size > start:
                    excerpts[stream] = _tail(self.layout.output_path(stream), start, size)
                elif not self.spec.get(stream):
                    os.unlink(self.layout.output_path(stream))
        os.chdir("/")
        if self.layout.fresh_folder:
            with suppress(OSError):
                os.rmdir(self.layout.workdir)
        return excerpts


def _open(path: str, flags: int) -> int:
    """A named pipe with nobody at its other end must not hang the keeper."""
    descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    os.set_blocking(descriptor, True)
    return descriptor


def _is_text(path: str) -> bool:
    with open(path, "rb") as file:
        return b"\0" not in file.readline(256)


def _tail(path: str, start: int, size: int) -> str:
    with open(path, "rb", buffering=0) as file:
        file.seek(max(start, size - _EXCERPT_BYTES))
        return os.fsdecode(file.read(_EXCERPT_BYTES))
