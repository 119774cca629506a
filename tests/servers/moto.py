"""moto's server on loopback, from a venv of its own, as it pins many packages."""

import socket
import subprocess
import sys
import urllib.request
from contextlib import AbstractContextManager

import boto3
import pytest
from botocore.config import Config

from tests.harness import eventually
from tests.servers.ecs_endpoint import OFFLINE, REGION
from tests.servers.provide import TOOLS

VENV = TOOLS / "moto"


def provide():
    if not (VENV / "bin/moto_server").exists():
        subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
        subprocess.run([VENV / "bin/pip", "install", "--quiet", "moto[server]>=5,<6"], check=True)


class Moto(AbstractContextManager):
    def __init__(self, folder):
        if not (VENV / "bin/moto_server").exists():
            pytest.skip("needs moto, which `python -m tests.servers.provide --engines` fetches")
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self._port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        self._session = boto3.Session("test", "test", region_name=REGION)
        argv = [VENV / "bin/python", "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self._port)]
        with (folder / "moto.log").open("w") as log:
            self._process = subprocess.Popen(argv, env=OFFLINE, stdout=log, stderr=log)
        eventually(self._listens)

    def _listens(self):
        assert self._process.poll() is None, "moto did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0

    def client(self, service):
        config = Config(retries={"total_max_attempts": 1}, proxies={})
        return self._session.client(service, endpoint_url=self.url, config=config)

    def pin_tasks(self):
        """Otherwise each DescribeTasks moves a task one step nearer to STOPPED."""
        body = b'{"model_name": "ecs::task", "transition": {"progression": "manual", "times": 1000000}}'
        request = urllib.request.Request(
            f"{self.url}/moto-api/state-manager/set-transition", body, {"Content-Type": "application/json"}
        )
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60).close()

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
