"""A Docker container. Its processes descend from Docker's daemon, so it is handled by name."""

from __future__ import annotations

import json
import signal
import subprocess

from .frames import Message

_CALL_SECONDS = 30


def _docker(*words: str) -> tuple[str, str | None]:
    """Its output, and its complaint if it failed."""
    try:
        done = subprocess.run(
            ["docker", *words], capture_output=True, errors="replace", timeout=_CALL_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return "", f"docker {words[0]}: {error}"
    return done.stdout, f"docker {words[0]}: {done.stderr.strip()}" if done.returncode else None


def remove_container(token: str) -> str | None:
    """None once it is known to be gone."""
    complaint = _docker("rm", "--force", f"jobdeck-{token}")[1]
    return None if complaint is None or "no such" in complaint.lower() else complaint


class Container:
    def __init__(self, token: str) -> None:
        self.pid = 0
        self._token = token
        self._name = f"jobdeck-{token}"
        self._existed = False
        self._outcome: tuple[int | None, str | None, str | None] | None = None

    def run_options(
        self, spec: Message, details: Message, workdir: str, owner: str, variables: list[str]
    ) -> list[str]:
        """Variables are passed by name, which keeps their values off the command line."""
        bind = 'type=bind,"src={0}","dst={0}"'.format(workdir.replace('"', '""'))
        options = [
            "--name",
            self._name,
            "--init",
            "--interactive",
            "--user",
            owner,
            "--mount",
            bind,
            "--workdir",
            workdir,
        ]
        options += (f"--env={name}" for name in variables)
        if "memory" in spec:
            options.append(f"--memory={spec['memory']}")
        if "cores" in details:
            options.append(f"--cpuset-cpus={','.join(map(str, details['cores']))}")
        if "gpus" in details:
            options.append(f'--gpus="device={",".join(details["gpus"])}"')
        return options

    def _state(self) -> Message:
        output, complaint = _docker("inspect", "--type=container", "--format={{json .State}}", self._name)
        self._existed |= not complaint
        return {} if complaint else dict(json.loads(output))

    def find(self) -> bool:
        self.pid = self.pid or self._state().get("Pid", 0)
        return bool(self.pid)

    def pause(self) -> str | None:
        return _docker("pause", self._name)[1] if self.find() else "its container has not started yet"

    def unpause(self) -> str | None:
        return _docker("unpause", self._name)[1]

    def terminate(self) -> bool:
        """False while there is no container to signal."""
        self.unpause()
        return _docker("kill", "--signal=TERM", self._name)[1] is None

    def kill(self) -> None:
        _docker("kill", self._name)

    def outcome(self, client_status: int | None) -> tuple[int | None, str | None, str | None]:
        """The wait status, and a cause with its reason where the status does not tell the story."""
        self._outcome = self._outcome or self._read_outcome(client_status)
        return self._outcome

    def _read_outcome(self, client_status: int | None) -> tuple[int | None, str | None, str | None]:
        state = self._state()
        if state.get("Status") == "exited":
            if state.get("OOMKilled") and state["ExitCode"]:
                return signal.SIGKILL, "memory", None
            return state["ExitCode"] << 8, None, None
        if state.get("Status") == "created" or (not self._existed and client_status):
            return None, "launch", state.get("Error") or "Docker could not start it; its stderr says why"
        return None, "lost", "Docker's client ended before the container's result was known"

    def remove(self) -> str | None:
        complaint = remove_container(self._token)
        return complaint if self._existed else None
