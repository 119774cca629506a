"""What the benchmarks share: an installed wheel to measure, and ratios taken in alternating pairs."""

import contextlib
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.harness import ROOT, Deck, build_wheel

VENV = ROOT / ".build" / "bench"
PAIRS = 5


def install(*requirements):
    subprocess.run([VENV / "bin/pip", "install", "--quiet", *requirements], check=True)


@functools.cache
def installed():
    """The `jobdeck` of a fresh wheel. An editable install would start more slowly than users' do."""
    if not VENV.exists():
        subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
    with tempfile.TemporaryDirectory() as folder:
        wheel = build_wheel(Path(folder))
        install(wheel)
        install("--force-reinstall", "--no-deps", wheel)
    return str(VENV / "bin/jobdeck")


@contextlib.contextmanager
def fresh_deck(**config):
    with (
        tempfile.TemporaryDirectory(prefix="jobdeck-bench-") as folder,
        contextlib.closing(Deck(folder, command=installed())) as deck,
    ):
        if config:
            deck.configure(**config)
        yield deck


def seconds(action, /, *arguments, **options):
    began = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - began


def process_seconds(argv, environment=None):
    """One whole process, with as little of our own time as can be."""
    began = time.perf_counter()
    silence = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    _, status = os.waitpid(os.posix_spawn(argv[0], argv, environment or os.environ, file_actions=silence), 0)
    assert status == 0, argv
    return time.perf_counter() - began


def in_pairs(ours, theirs, pairs=PAIRS):
    """Each gives one figure a call. Returns the medians of ours, of theirs, and of ours over theirs."""
    results = [(ours(), theirs()) if pair % 2 else (theirs(), ours())[::-1] for pair in range(pairs)]
    columns = (*zip(*results, strict=True), [mine / peer for mine, peer in results])
    return tuple(map(statistics.median, columns))


def cpu_seconds(*pids):
    return sum(time.clock_gettime((~pid << 3) | 2) for pid in pids)


def resident_mb(pid):
    return psutil.Process(pid).memory_info().rss / 1e6


def say(work, figures, ratio=None, target=""):
    verdict = "" if ratio is None else f"{ratio:.2f}x"
    print(f"{work:<58} {figures:<44} {verdict:>8}  {target}", flush=True)
