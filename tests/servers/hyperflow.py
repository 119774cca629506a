"""The real HyperFlow engine and its own executor, and the engine's side of a task for tests without it."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.harness import eventually
from tests.servers.provide import SEARCH_PATH, TOOLS, find
from tests.servers.redis import RedisServer

FOLDER = TOOLS / "hyperflow"
PACKAGES = ("@hyperflow/hyperflow@1.7.0", "@hyperflow/job-executor@1.4.2")
EXECUTOR = str(Path(sys.executable).with_name("hflow-job-execute"))
# The engine loads the AWS SDK, which must look for nothing.
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "HF_VAR_ENABLE_TRACING": "0",
}
_NODE_PATH = os.pathsep.join([SEARCH_PATH, str(TOOLS / "nodejs/bin")])


def provide():
    if (FOLDER / "complete").exists():
        return
    if not (find("npm") or (TOOLS / "nodejs/bin/npm").exists()):
        place = ["--root-prefix", TOOLS / "mamba", "--prefix", TOOLS / "nodejs"]
        subprocess.run(["micromamba", "create", "-qy", *place, "-c", "conda-forge", "nodejs=20"], check=True)
    FOLDER.mkdir(parents=True, exist_ok=True)
    quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-package-lock", "--loglevel=error"]
    environment = {**os.environ, "PATH": _NODE_PATH}
    subprocess.run(["npm", "install", "--prefix", FOLDER, *quiet, *PACKAGES], env=environment, check=True)
    (FOLDER / "complete").touch()


def original(name):
    """The command for `hflow` or `hflow-job-execute` as npm has them."""
    node = shutil.which("node", path=_NODE_PATH)
    if not node or not (FOLDER / "complete").exists():
        pytest.skip("needs HyperFlow, which `python -m tests.servers.provide --engines` fetches")
    return [node, str((FOLDER / "node_modules/.bin" / name).resolve())]


class Site(contextlib.ExitStack):
    """A Redis and a work folder, with executors and engines that end with it."""

    def __init__(self, folder, *settings, tls=False):
        super().__init__()
        self.folder = Path(folder)
        self.work = self.folder / "flow"
        self.work.mkdir(parents=True)
        self.server = self.enter_context(RedisServer(self.folder / "redis", *settings, tls=tls))
        self.redis = self.server.admin
        self.url = self.server.url
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("HF_", "OTEL_"))
        }
        self.environment = {**inherited, **OFFLINE, "HF_VAR_WORK_DIR": str(self.work), "REDIS_URL": self.url}

    def spawn(self, argv, env=None, **variables):
        """Keywords are HF_VAR_ variables. Its output goes to the file that is its `output`."""
        variables = {f"HF_VAR_{name}": str(value) for name, value in variables.items()}
        output = self.folder / f"output-{os.urandom(4).hex()}"
        with open(output, "wb") as file:
            process = subprocess.Popen(
                argv,
                cwd=self.work,
                env={**self.environment, **variables, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )
        process.output = output
        self.callback(_end, process)
        return process

    def start(self, task, **options):
        return self.spawn([EXECUTOR, task, self.url], **options)

    def execute(self, task, **options):
        """Runs our executor to its end, and returns the codes that the engine would find."""
        self.finish(self.start(task, **options))
        return self.codes(task)

    def finish(self, process, code=0, timeout=150):
        """Returns its output."""
        status = process.wait(timeout)
        output = process.output.read_text()
        assert status == code and "Traceback" not in output, f"exit {status}: {output}"
        return output

    def engine(self, executor=EXECUTOR, **variables):
        """Starts the real engine on the workflow.json in the work folder."""
        path = os.pathsep.join([os.path.dirname(executor), _NODE_PATH])
        return self.spawn([*original("hflow"), "run", "."], env={"PATH": path}, **variables)

    def send(self, executable, *args, task=None, **fields):
        """Pushes a job message as the engine does, and returns the task's id."""
        task = task or f"{os.urandom(4).hex()}:1:1:1"
        message = {"executable": executable, "args": list(args), "inputs": [], "outputs": [], "name": "job"}
        self.redis.lpush(f"{task}_msg", json.dumps({**message, "taskId": task, **fields}))
        return task

    def declare(self, *commands, name="flow", function="redisCommand", engine=None):
        """Writes a workflow as the engine does, with a chain of shell commands. Returns their tasks' ids."""
        number, engine = self.redis.incr("wfglobal:nextId"), engine or os.urandom(4).hex()
        with self.redis.pipeline() as pipe:
            for process, command in enumerate(commands, 1):
                key = f"wf:{number}:task:{process}"
                config = json.dumps({"executor": {"executable": "sh", "args": ["-c", command]}})
                about = {"name": f"step{process}", "fun": function, "config": config, "wfname": name}
                pipe.hset(key, mapping={**about, "status": "waiting"})
                pipe.zadd(f"wf:{number}:tasks", {process: 0})
                pipe.zadd(f"{key}:ins", {process: 1})
                pipe.zadd(f"{key}:outs", {process + 1: 1})
            pipe.hset(f"wf:{number}", "status", "running").execute()
        return [f"{engine}:{number}:{process}:1" for process in range(1, len(commands) + 1)]

    def fire(self, task):
        """What the engine does when a declared task's inputs are there, short of starting an executor."""
        fields = json.loads(self.redis.hget(self.mark(task, "running"), "config"))["executor"]
        return self.send(fields["executable"], *fields["args"], task=task)

    def mark(self, task, status):
        key = "wf:{1}:task:{2}".format(*task.split(":"))
        self.redis.hset(key, "status", status)
        return key

    def codes(self, task):
        pending = self.redis.sismember(f"wf:{task.split(':')[1]}:tasksPendingCompletionHandling", task)
        codes = sorted(map(int, self.redis.smembers(task)))
        assert bool(pending) <= bool(codes)
        return codes if pending else []

    def collect(self, task):
        """Takes a report as the engine does."""
        (code,) = eventually(lambda: self.codes(task))
        self.redis.spop(task)
        self.redis.srem(f"wf:{task.split(':')[1]}:tasksPendingCompletionHandling", task)
        return code

    def log(self, task, ending=".log"):
        (path,) = self.work.glob(f"logs-hf/task-{task.replace(':', '__')}@?????????{ending}")
        return path.read_text()


def _end(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process.pid).children(recursive=True) if process.poll() is None else ():
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
    process.kill()
    process.wait()
