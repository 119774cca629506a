"""The keys to log in with: those of the ssh agent, and the files that the ssh config names."""

from __future__ import annotations

import asyncio
import copy
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import asyncssh

from jobdeck.drivers.ssh.target import Target

_AGENT_SECONDS = 5.0
# By the file's content, and for all pools, so that a passphrase is needed once in a hub's life.
_opened: dict[bytes, asyncssh.SSHKey] = {}


class Identities(NamedTuple):
    usable: list[asyncssh.SSHKeyPair]
    locked: list[Path]  # they need a passphrase, and the agent does not have them

    def public_keys(self) -> set[bytes]:
        return {key.public_data for key in self.usable}


@asynccontextmanager
async def identities_for(target: Target) -> AsyncIterator[Identities]:
    """The agent's keys can sign only inside the block."""
    agent, held = None, list[asyncssh.SSHKeyPair]()
    try:
        # Like ssh, go on without an agent that is gone, as a forwarded one is after its logout.
        with suppress(OSError, ValueError, asyncssh.Error):
            async with asyncio.timeout(_AGENT_SECONDS):
                if (path := _agent_path(target)) and (agent := await asyncssh.connect_agent(path)):
                    held = list(await agent.get_keys())
        yield await asyncio.to_thread(_gather, target, held)
    finally:
        if agent:
            agent.close()


def unlock(path: Path, passphrase: str | None) -> asyncssh.SSHKey:
    """Raises ValueError unless the passphrase is right, or none is needed."""
    data = path.read_bytes()
    if data not in _opened:
        _opened[data] = asyncssh.import_private_key(data, passphrase and os.fsencode(passphrase))
    return _opened[data]


def _agent_path(target: Target) -> str | None:
    named = target.settings.get("identityagent", ["SSH_AUTH_SOCK"])[0]
    if named == "SSH_AUTH_SOCK":
        return os.environ.get(named)
    return next(map(str, target.paths("identityagent")), None)


def _gather(target: Target, held: list[asyncssh.SSHKeyPair]) -> Identities:
    """Keys that the config names come first, because a server allows only a few tries."""
    files = target.paths("identityfile")
    certificates = []
    for path in (*target.paths("certificatefile"), *(Path(f"{path}-cert.pub") for path in files)):
        with suppress(OSError, ValueError):
            certificates.append(asyncssh.read_certificate(path))
    in_agent = {key.public_data: key for key in held}
    found = Identities([], [])
    for path in files:
        if key := in_agent.pop(_public_half(path), None):
            certified = asyncssh.load_keypairs([copy.copy(key)], certlist=certificates)
            found.usable.extend([*(each for each in certified if each.has_cert), key])
            continue
        try:
            found.usable.extend(asyncssh.load_keypairs([unlock(path, None)], certlist=certificates))
        except (OSError, ValueError) as error:
            if str(error).startswith("Passphrase"):
                found.locked.append(path)
    if not target.enabled("identitiesonly"):
        found.usable.extend(in_agent.values())
    return found


def _public_half(path: Path) -> bytes:
    for candidate in (f"{path}.pub", path):
        with suppress(OSError, ValueError):
            return asyncssh.read_public_key(candidate).public_data
    return b""
