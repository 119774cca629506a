"""A real OpenSSH server on loopback, with an account, a home and keys of its own."""

import contextlib
import os
import socket
import subprocess
from pathlib import Path

import psutil

from tests.harness import eventually, is_alive
from tests.servers.provide import TOOLS, program

USER = "tester"


def make_key(path, kind="ed25519", passphrase=""):
    for old in (path, Path(f"{path}.pub")):
        old.unlink(missing_ok=True)
    options = ["-t", kind, "-N", passphrase, "-a", "1", "-C", "test", "-f", path]
    subprocess.run([program("ssh-keygen"), "-q", *options], check=True)
    return path


def public_key(path):
    return " ".join(Path(f"{path}.pub").read_text().split()[:2])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Sshd(contextlib.AbstractContextManager):
    """Lets in `key`. Apart from `settings`, which are lines of sshd_config, its limits are the defaults."""

    def __init__(self, folder, *settings, shell="/bin/sh", environment=None):
        self.folder = Path(folder)
        self.home = self.folder / "home"
        self.home.mkdir(parents=True)
        self.key = make_key(self.folder / "user_key")
        self.host_key = make_key(self.folder / "host_key")
        self.address, self.port = "127.0.0.1", None
        self.enter = ()  # the words that run a command on its host, where that is a network namespace
        self.authorize(self.key)
        self._log = self.folder / "sshd.log"
        self._settings = settings
        self._environment = {"HOME": self.home, **(environment or {})}
        # nss_wrapper shows sshd these accounts in place of the machine's.
        uid, gid = os.getuid(), os.getgid()
        (self.folder / "passwd").write_text(
            f"{USER}:*:{uid}:{gid}::{self.home}:{shell}\nsshd:*:65534:65534::/:/bin/false\n"
        )
        (self.folder / "group").write_text(f"{USER}:*:{gid}:\n")

    def __enter__(self):
        if os.getuid() == 0:
            os.makedirs("/run/sshd", 0o755, exist_ok=True)  # root's sshd insists on this empty folder
        for _ in range(10):  # another test may take the port first
            self.port = free_port()
            if self.start():
                return self
        raise AssertionError(self.log)

    def __exit__(self, *_):
        self.stop()

    def start(self):
        (self.folder / "sshd_config").write_text("\n".join(self._config()) + "\n")
        environment = {
            "LD_PRELOAD": program("libnss_wrapper.so"),
            "NSS_WRAPPER_PASSWD": str(self.folder / "passwd"),
            "NSS_WRAPPER_GROUP": str(self.folder / "group"),
        }
        argv = [*self.enter, program("sshd"), "-D", "-e", "-f", self.folder / "sshd_config"]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(argv, env=environment, stdin=subprocess.DEVNULL, stderr=log)
        eventually(lambda: "Server listening" in self.log or self._process.poll() is not None)
        return self._process.poll() is None

    def stop(self):
        if self._process.poll() is None:
            psutil.Process(self._process.pid).suspend()  # so that nobody dials in meanwhile
            self.cut()
            self._process.kill()
            self._process.wait()

    def _config(self):
        yield from self._settings
        yield f"ListenAddress {self.address}:{self.port}"
        yield f"HostKey {self.host_key}"
        yield f"AuthorizedKeysFile {self.folder}/authorized_keys"
        yield "SetEnv " + " ".join(f'"{name}={value}"' for name, value in self._environment.items())
        yield from ("PidFile none", "StrictModes no", "UsePAM no", "LogLevel VERBOSE")
        yield from ("PasswordAuthentication no", "KbdInteractiveAuthentication no")
        # From 9.8 on, sshd is several programs, and it holds failed logins against an address.
        for part in ("session", "auth"):
            for path in TOOLS.glob(f"root/usr/lib*/openssh/sshd-{part}"):
                yield f"Sshd{part}Path {path}"
        asked = subprocess.run([program("sshd"), "-G", "-f", os.devnull], capture_output=True, text=True)
        if "persourcepenalties" in asked.stdout:
            yield "PerSourcePenalties no"

    def authorize(self, key):
        (self.folder / "authorized_keys").write_text(public_key(key) + "\n")

    @property
    def log(self):
        """Since it last started."""
        return self._log.read_text()

    @property
    def logins(self):
        return self.log.count("Accepted publickey")

    @property
    def known_hosts_line(self):
        return f"[{self.address}]:{self.port} {public_key(self.host_key)}\n"

    def sessions(self):
        """The processes that serve connections."""
        found = []
        for process in psutil.Process(self._process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                found += [process] if process.name().startswith("sshd") else []
        return found

    def cut(self):
        sessions = self.sessions()
        for process in sessions:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        eventually(lambda: not any(is_alive(process.pid) for process in sessions))
