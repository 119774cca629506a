"""HyperQueue's embedded cluster from PyPI, as a peer. It runs this file in the benchmarks' environment."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time


@contextlib.contextmanager
def hyperqueue(slots):
    """Gives a function of a count and an argv, which returns the seconds from submit to last result."""
    from tests.bench.measuring import VENV, install, installed

    installed()
    install("hyperqueue")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    argv = [VENV / "bin/python", "-P", __file__, str(slots)]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(argv, cwd=folder, text=True, **pipes) as server,
    ):

        def run(count, *command, **streams):
            print(json.dumps([count, command, streams]), file=server.stdin, flush=True)
            run.submitted_at, took = json.loads(next(line for line in server.stdout if line[0] == "["))
            return took

        yield run


def serve(slots):
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig

    with LocalCluster(worker_config=WorkerConfig(cores=slots)) as cluster:
        client = cluster.client()
        for line in sys.stdin:
            count, command, streams = json.loads(line)
            job = Job()
            for _ in range(count):
                job.program(command, **streams)
            began = time.time()
            client.wait_for_jobs([client.submit(job)])
            print(json.dumps([began, time.time() - began]), flush=True)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
