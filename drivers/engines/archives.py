"""Reads a tar archive as the stream that a `Sink` takes, which then guards the hub's machine against it."""

from __future__ import annotations

import hashlib
import os
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from jobdeck.drivers.agent.frames import Message, pack
from jobdeck.drivers.agent.transfer import PIECE, TransferError

Part = tuple[Message, bytes]  # the entry of a file, folder or link, or else some of the last file's bytes


def parts_of(tar: tarfile.TarFile) -> Iterator[Part]:
    for member in tar:
        name = str(PurePosixPath(member.name))
        entry = {"name": name, "mode": member.mode, "modified": int(member.mtime * 1e9)}
        if member.issym():
            yield {**entry, "link": member.linkname}, b""
        elif member.isdir():
            yield {**entry, "folder": True}, b""
        elif file := tar.extractfile(member):  # a hard link becomes a copy
            yield entry, b""
            while data := file.read(PIECE):
                yield {}, data
        else:
            raise TransferError(f"{name}: is neither a file nor a folder")


def as_frames(parts: Iterable[Part]) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for entry, data in parts:
        digest.update(data or os.fsencode(entry["name"]))
        yield pack(entry, data)
    yield pack({"sha256": digest.hexdigest()})
