"""A real redis-server on loopback, with all its files in one folder."""

import datetime
import ipaddress
import os
import socket
import subprocess
from contextlib import AbstractContextManager
from pathlib import Path

import redis
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.harness import eventually
from tests.servers.provide import program


def make_certificate(path, address="127.0.0.1"):
    """Self-signed, so it is its own CA. Returns the paths of it and of its key."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, path.name)])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))]), False)
        .sign(key, hashes.SHA256())
    )
    pem, paths = serialization.Encoding.PEM, (path.with_suffix(".crt"), path.with_suffix(".pem"))
    paths[0].write_bytes(certificate.public_bytes(pem))
    paths[1].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return paths


class RedisServer(AbstractContextManager):
    """`settings` are lines of redis.conf. `admin` is a client that may do anything, whatever they say."""

    def __init__(self, folder, *settings, tls=False, enter=()):
        self._command = [*enter, program("redis-server")]  # `enter` leads into a network namespace
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        # Bound but not listening, it keeps the port from other tests while the server is down.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]
        self.url = f"{'rediss' if tls else 'redis'}://127.0.0.1:{self.port}"
        # The folder's own path may be too long for a socket's address.
        self._folder_handle = os.open(self.folder, os.O_PATH)
        self.socket = f"/proc/{os.getpid()}/fd/{self._folder_handle}/redis.sock"
        self._settings = [
            "bind 127.0.0.1",
            *(["port 0", f"tls-port {self.port}"] if tls else [f"port {self.port}"]),
            "unixsocket redis.sock",
            'save ""',
            "user admin on >admin ~* &* +@all",
            *settings,
        ]
        self.admin = redis.Redis.from_url(f"unix://admin:admin@{self.socket}", protocol=2, socket_timeout=60)
        self.start()

    def __exit__(self, *_):
        self.stop()
        self._reservation.close()
        os.close(self._folder_handle)

    def start(self):
        """It starts empty."""
        (self.folder / "dump.rdb").unlink(missing_ok=True)
        (self.folder / "redis.conf").write_text("\n".join(self._settings) + "\n")
        with open(self.folder / "redis.log", "ab") as log:
            self.process = subprocess.Popen(
                [*self._command, "redis.conf"],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        eventually(self._answers)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "redis.log").read_text()
        try:
            return self.admin.ping()
        except redis.ConnectionError:
            return False
        except redis.ResponseError:  # the settings have taken AUTH away
            return True

    def stop(self):
        self.admin.connection_pool.disconnect()
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()
