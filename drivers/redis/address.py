"""Where a Redis server is and how to log in to it. No message made here repeats the URL's password."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

_FORMS = (
    "write redis://[USER:PASSWORD@]HOST[:PORT][/DB], the same with rediss:// for TLS, or "
    "unix:///PATH[?db=DB]; a password's / ? # [ ] and % must be percent-encoded"
)


class SetupError(Exception):
    """A file or a login is wrong, so trying again is of no use until a person has mended it."""


@dataclass(frozen=True, kw_only=True)
class Address:
    url: str = field(repr=False)
    password_file: Path | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    def check(self) -> None:
        if self._parse()["password"] and self.password_file:
            raise ValueError("the password is given both in the URL and as a file; keep only the file")
        if (self.ca_file or self.cert_file or self.key_file) and self.scheme != "rediss":
            raise ValueError("certificates are for TLS, so the URL must start with rediss://")
        if self.key_file and not self.cert_file:
            raise ValueError("a key file needs its certificate file too")

    @property
    def scheme(self) -> str:
        return self.url.partition("://")[0].lower()

    @property
    def server(self) -> str:
        parts = self._parse()
        return f"Redis at {parts.get('path') or urlsplit(self.url).netloc.rpartition('@')[2]}"

    def connection_arguments(self) -> dict[str, Any]:
        """Files are read anew for each connection, so a changed password needs no restart."""
        arguments = self._parse()
        if self.password_file:
            arguments["password"] = read_file(self.password_file, "password").rstrip(b"\r\n")
        for name, path in (
            ("ca_certs", self.ca_file),
            ("certfile", self.cert_file),
            ("keyfile", self.key_file),
        ):
            if path:
                read_file(path, "TLS")  # OpenSSL's own error would not say which file it missed
                arguments[f"ssl_{name}"] = str(path)
        if self.scheme == "rediss":
            # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
            arguments |= {"ssl_cert_reqs": "required", "ssl_check_hostname": True, "ssl_password": ""}
        return arguments

    def _parse(self) -> dict[str, Any]:
        try:
            parts = urlsplit(self.url)
            if self.scheme == "unix":
                where: dict[str, Any] = {"path": unquote(parts.path)}
                whole = bool(parts.path) and not parts.netloc.rpartition("@")[2]
                database = re.fullmatch("(?:db=([0-9]+))?", parts.query)
            else:
                where = {"host": parts.hostname, "port": parts.port or 6379}
                whole = self.scheme in ("redis", "rediss") and bool(parts.hostname) and not parts.query
                database = re.fullmatch("/?([0-9]+)?", parts.path)
            if whole and database and not parts.fragment:
                login = {"username": unquote(parts.username or ""), "password": unquote(parts.password or "")}
                return {**where, **login, "db": int(database[1] or 0)}
        except ValueError:
            pass
        raise ValueError(f"that is not a Redis URL; {_FORMS}")


def read_file(path: Path, kind: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise SetupError(f"cannot read the {kind} file {path}: {error.strerror}") from None
