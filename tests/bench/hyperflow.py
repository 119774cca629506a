"""Our HyperFlow executor beside the original: one short task, and watching a job with idle children."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.bench.measuring import cpu_seconds, in_pairs, installed, process_seconds, say
from tests.harness import eventually
from tests.servers.hyperflow import Site, original, provide

SHORT_PAIRS = 15
CHILDREN = 200
SETTLE_SECONDS = 3
WINDOW_SECONDS = 10
STARTER = """import os, sys
print(os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)[2].ru_maxrss)"""
IDLE = f"for i in $(seq {CHILDREN}); do sleep 600 & done; echo $$ > main; wait"


def wall_seconds(site, executor):
    task = site.send("/bin/true")
    taken = process_seconds([*executor, task, site.url], site.environment)
    assert site.collect(task) == 0
    return taken


def peak_mib(site, executor):
    """Of its largest process. A small program starts it, as the figure begins at the starter's size."""
    task = site.send("/bin/true")
    argv = [sys.executable, "-S", "-c", STARTER, *executor, task, site.url]
    said = subprocess.run(argv, env=site.environment, capture_output=True, check=True).stdout
    assert site.collect(task) == 0
    return int(said.split()[-1]) / 1024


def watch(site, executor):
    """Its share of a core with the helpers that it ran, and the resident MiB of all its own processes."""
    marker = site.work / "main"
    marker.unlink(missing_ok=True)
    task = site.send("sh", "-c", IDLE)
    process = site.spawn([*executor, task, site.url])
    job = psutil.Process(int(eventually(lambda: marker.exists() and marker.read_text())))
    own = {psutil.Process(process.pid), job.parent()}

    def used():
        reaped = sum(sum(each.cpu_times()[2:4]) for each in own)
        return cpu_seconds(*(each.pid for each in own)) + reaped

    time.sleep(SETTLE_SECONDS)
    before = used()
    time.sleep(WINDOW_SECONDS)
    share = (used() - before) / WINDOW_SECONDS
    memory = sum(each.memory_info().rss for each in own) / 2**20
    for child in job.children():
        child.kill()
    site.finish(process)
    return share, memory


def main():
    provide()
    ours, theirs = (
        [os.fspath(Path(installed()).with_name("hflow-job-execute"))],
        original("hflow-job-execute"),
    )
    with tempfile.TemporaryDirectory(prefix="jobdeck-bench-") as folder, Site(folder) as site:

        def compare(measure, pairs):
            return in_pairs(lambda: measure(site, ours), lambda: measure(site, theirs), pairs)

        mine, peer, ratio = compare(wall_seconds, SHORT_PAIRS)
        say("a /bin/true task, wall time", f"{mine:.3f} s; original {peer:.3f} s", ratio, "at most 0.5x")
        mine, peer, ratio = compare(peak_mib, 5)
        say(
            "a /bin/true task, peak memory", f"{mine:.0f} MiB; original {peer:.0f} MiB", ratio, "at most 0.5x"
        )
        (mine, my_memory), (peer, peer_memory) = watch(site, ours), watch(site, theirs)
        figures = f"{mine:.1%} of a core; original {peer:.1%}"
        say(f"watching {CHILDREN} idle children, CPU", figures, mine / peer, "at most 0.25x")
        figures = f"{my_memory:.0f} MiB; original {peer_memory:.0f} MiB"
        say("meanwhile resident, with our keeper", figures, my_memory / peer_memory)
