"""Brings the programs that tests need into .build/tools, without root and without starting a service."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.harness import ROOT

TOOLS = ROOT / ".build" / "tools"
# program: its Debian package
PACKAGES = {"redis-server": "redis-server", "sshd": "openssh-server", "tmux": "tmux", "xz": "xz-utils"}


def find(name):
    return shutil.which(name, path=os.pathsep.join([f"{TOOLS}/bin", os.environ["PATH"], "/usr/sbin"]))


def program(name):
    """Its path. Skips the test by name where it could not be had."""
    return find(name) or pytest.skip(f"needs {name}")


def _unpack_from_debian(names):
    apt, root = TOOLS / "apt", TOOLS / "root"
    for folder in (apt / "lists/partial", apt / "archives/partial", TOOLS / "bin"):
        folder.mkdir(parents=True, exist_ok=True)
    settings = [f"Dir::Cache={apt}", f"Dir::State::Lists={apt}/lists", "Debug::NoLocking=1"]
    apt_get = ["apt-get", "-qq", *(f"-o{setting}" for setting in settings)]
    subprocess.run([*apt_get, "update"], check=True)
    fetch = ["install", "-y", "--download-only", "--no-install-recommends"]
    subprocess.run([*apt_get, *fetch, *(PACKAGES[name] for name in names)], check=True)
    for package in (apt / "archives").glob("*.deb"):
        subprocess.run(["dpkg-deb", "-x", package, root], check=True)
    libraries = os.pathsep.join(str(folder) for folder in root.glob("**/lib/*-linux-gnu"))
    for name in names:
        real = next(path for path in root.glob(f"**/*bin/{name}") if path.is_file())
        wrapper = TOOLS / "bin" / name
        wrapper.write_text(
            f'#!/bin/sh\nLD_LIBRARY_PATH={shlex.quote(libraries)} exec {shlex.quote(str(real))} "$@"\n'
        )
        wrapper.chmod(0o755)


def main():
    missing = [name for name in PACKAGES if not find(name)]
    try:
        if missing:
            _unpack_from_debian(missing)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"could not fetch {', '.join(missing)}, so their tests are skipped: {error}", file=sys.stderr)


if __name__ == "__main__":
    main()
