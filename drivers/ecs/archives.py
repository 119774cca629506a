"""Files as the tar archives that a container can pack and unpack."""

from __future__ import annotations

import gzip
import hashlib
import os
import tarfile
from collections.abc import Iterator
from typing import IO

from jobdeck.drivers.agent.frames import Message, pack
from jobdeck.drivers.agent.transfer import PIECE, TransferError


def pack_sources(sources: list[tuple[str, str]], archive: IO[bytes]) -> None:
    """Links within folders travel as links."""

    def checked(member: tarfile.TarInfo) -> tarfile.TarInfo:
        if member.isdev():
            raise TransferError(f"{member.name}: is neither a file nor a folder")
        return member

    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1, format=tarfile.GNU_FORMAT) as tar:
        for path, name in sources:
            tar.add(os.path.realpath(path), name, filter=checked)


def as_frames(archives: dict[str, str]) -> Iterator[bytes]:
    """The stream that a `Sink` takes, from each output's archive. The sink judges the names."""
    digest = hashlib.sha256()
    for name, path in archives.items():
        for entry, data in _entries(name, path):
            digest.update(data or os.fsencode(entry["name"]))
            yield pack(entry, data)
    yield pack({"sha256": digest.hexdigest()})


def _entries(output: str, path: str) -> Iterator[tuple[Message, bytes]]:
    with gzip.open(path) as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
        seen = False
        for member in tar:
            name = "/".join(part for part in member.name.split("/") if part != ".")
            seen |= name == output
            entry: Message = {"name": name, "mode": member.mode, "modified": int(member.mtime * 1e9)}
            if member.issym():
                yield {**entry, "link": member.linkname}, b""
            elif member.isdir():
                yield {**entry, "folder": True}, b""
            elif not member.isdev() and (file := tar.extractfile(member)):  # a hard link becomes a copy
                yield entry, b""
                while data := file.read(PIECE):
                    yield {}, data
            else:
                raise TransferError(f"{name}: is neither a file nor a folder")
        while stream.read(PIECE):  # gzip compares its checksum only at the very end
            pass
        if not seen:
            raise TransferError(f"{output}: is not in its archive")
