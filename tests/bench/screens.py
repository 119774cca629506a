"""The console with 1,000,000 jobs, of which 200 run, each figure beside a peer from the same run."""

import asyncio
import compileall
import os
import pty
import random
import select
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import termios
import time
from contextlib import closing, contextmanager

import psutil
from textual.app import App
from textual.widgets import DataTable

from tests.harness import ROOT, Deck, eventually
from tests.tui.operator import submit

SIZE = (160, 50)
JOBS, RUNNING = 1_000_000, 200
MINIMAL_APP = """
from textual.app import App
from textual.widgets import Static
class Minimal(App):
    def compose(self):
        yield Static("ready")
Minimal().run()
"""
INDEXED = {
    "sort by id": {"sort": "id", "descending": False},
    "sort by state": {"sort": "state", "descending": False},
    "filter state=failed": {"selector": ["state=failed"]},
    "filter batch=run7": {"selector": ["batch=run7"]},
}
SCANNED = {
    **{f"sort by {column}": {"sort": column} for column in ("name", "node", "time", "cpu", "memory", "why")},
    "filter name=*77*": {"selector": ["name=*77*"]},
    "filter by plain text": {"words": ["nowhere"]},
}


class Screen:
    """A program on a pseudo-terminal."""

    def __init__(self, argv, environment):
        self.terminal, theirs = pty.openpty()
        termios.tcsetwinsize(self.terminal, SIZE[::-1])
        environment = {**environment, "TERM": "xterm-256color", "COLORTERM": "truecolor"}
        self.process = subprocess.Popen(argv, env=environment, stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)

    def wait_for(self, text):
        shown, deadline = b"", time.monotonic() + 30
        while text.encode() not in shown:
            ready = select.select([self.terminal], [], [], 30)[0]
            assert ready and time.monotonic() < deadline, f"no {text!r} after 30s"
            shown += os.read(self.terminal, 1 << 20)

    def drain(self, seconds):
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if select.select([self.terminal], [], [], left)[0]:
                os.read(self.terminal, 1 << 20)

    def type(self, keys):
        os.write(self.terminal, keys.encode())

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.terminal)


@contextmanager
def fleet(ended, running):
    """A hub with that many jobs. Ended ones are written into its database, since running them takes long."""
    with tempfile.TemporaryDirectory(prefix="bench-") as folder, closing(Deck(folder)) as deck:
        deck.configure(pools={"main": {"driver": "local", "cpus": running}})
        deck.cli("hub", "start")
        deck.node_reaches("main", "up")
        for number in range(10):
            submit(
                deck, "true", batch=f"run{number}", name=f"task{number}", array=f"1-{ended // 10}", hold=True
            )
        deck.cli("hub", "stop")
        _declare_ended(deck.home / "jobs.db")
        deck.cli("hub", "start")
        submit(deck, ["sleep", "3600"], name="live", array=f"1-{running}")
        eventually(lambda: deck.ask("summary")["counts"].get("running") == running, 300)
        yield deck


def _declare_ended(path):
    with closing(sqlite3.connect(path)) as database:
        database.executescript("""
            PRAGMA locking_mode = EXCLUSIVE;
            UPDATE jobs SET state = iif(id % 500, 'succeeded', 'failed'), attempt = 1, site = 1,
                cause = 'exit', exit_code = id % 500 = 0, reason = iif(id % 500, NULL, 'exit code 1'),
                started_at = 1.7e9 + id,
                ended_at = 1.7e9 + id + abs(random() % 9000) / 7.0, cpu_user = abs(random() % 9000) / 9.0,
                cpu_system = 0.1, peak_memory = abs(random() % 4000000000);
            DELETE FROM counts;
            INSERT INTO counts SELECT submit, state, count(*)
                FROM jobs JOIN specs ON specs.id = spec GROUP BY 1, 2;
            INSERT INTO counts SELECT 0, state, count(*) FROM jobs GROUP BY 2;
        """)


def seconds_for(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def first_frame(argv, environment, text):
    began = time.perf_counter()
    with closing(Screen(argv, environment)) as screen:
        screen.wait_for(text)
        return time.perf_counter() - began


@contextmanager
def console_on(deck):
    """Unfolded and with the running jobs first, so that every row and panel is live."""
    with closing(Screen([deck.command], deck.environment)) as screen:
        screen.wait_for("live")
        screen.type("ostate\r")
        screen.wait_for("sleep")
        screen.drain(1)
        yield screen


def key_times(screen, count):
    times = []
    for number in range(count):
        screen.drain(0.03 + number % 7 / 50)
        began = time.perf_counter()
        screen.type("jk"[number // 80 % 2])
        screen.wait_for("▌")
        times.append(time.perf_counter() - began)
    return times


def p95(times):
    return statistics.quantiles(times, n=20)[-1]


async def data_table_update():
    class Peer(App):
        def compose(self):
            yield DataTable()

    async with (app := Peer()).run_test(size=SIZE) as pilot:
        table = app.query_one(DataTable)
        columns = table.add_columns("id", "name", "state", "node", "time", "why")
        rows = table.add_rows((n, f"task[{n}]", "running", "main", "1s", "") for n in range(100_000))
        await pilot.pause()
        times = []
        for number in range(7):
            began = time.process_time()  # leaves out the Pilot's own pauses
            table.update_cell(rows[number], columns[4], f"{number}m")
            await pilot.pause()
            times.append(time.process_time() - began)
    return statistics.median(times)


def python_sort():
    dice = random.Random(1)
    rows = [(dice.random(), number, "running") for number in range(JOBS)]
    return statistics.median(seconds_for(lambda: sorted(rows, key=lambda row: row[0])) for _ in range(3))


def idle_share(screen, seconds=20):
    screen.drain(3)
    process = psutil.Process(screen.process.pid)
    before = sum(process.cpu_times()[:2])
    screen.drain(seconds)
    return (sum(process.cpu_times()[:2]) - before) / seconds


def wall_growth():
    """In a process of its own, whose memory holds nothing else."""
    done = subprocess.run(
        [sys.executable, "-m", "tests.bench.wall_day"], capture_output=True, text=True, check=True
    )
    return map(int, done.stdout.split())


def measure():
    """Yields what was measured, the figures in words, the ratio or amount, and the most that it may be."""
    for folder in ("console", "drivers"):  # as an installer does
        compileall.compile_dir(ROOT / folder, quiet=1)
    with fleet(50, 50) as deck, console_on(deck) as screen:
        few = p95(key_times(screen, 240))
    with fleet(JOBS - RUNNING, RUNNING) as deck:
        pairs = [
            (
                first_frame([deck.command], deck.environment, "run9"),
                first_frame([sys.executable, "-c", MINIMAL_APP], deck.environment, "ready"),
            )
            for _ in range(7)
        ]
        ours, minimal = map(statistics.median, zip(*pairs, strict=True))
        ratio = statistics.median(one / other for one, other in pairs)
        yield (
            "first useful frame / a minimal Textual app's",
            f"{ours * 1e3:.0f} / {minimal * 1e3:.0f} ms",
            ratio,
            1.5,
        )
        with console_on(deck) as screen:
            many = p95(key_times(screen, 240))
            yield "key to frame, p95 / with 100 jobs", f"{many * 1e3:.1f} / {few * 1e3:.1f} ms", many / few, 2
            yield "idle console, percent of a core", "", 100 * idle_share(screen), 3
            sorting = []
            for _ in range(8):
                screen.type(">")
                sorting += key_times(screen, 5)
            figures = f"{p95(sorting) * 1e3:.1f} / {few * 1e3:.1f} ms"
            yield "key to frame during sorts, p95 / with 100 jobs", figures, p95(sorting) / few, 2
            yield "console's memory, MB", "", psutil.Process(screen.process.pid).memory_info().rss / 1e6, 150
        plain = python_sort()
        for queries, most in ((INDEXED, 1 / 3), (SCANNED, 1.25)):
            for name, query in queries.items():
                request = {"selector": [], "reach": 2 * SIZE[1], **query}
                took = statistics.median(
                    seconds_for(lambda request=request: deck.ask("window", **request)) for _ in range(3)
                )
                yield (
                    f"{name} / a Python sort",
                    f"{took * 1e3:.0f} / {plain * 1e3:.0f} ms",
                    took / plain,
                    most,
                )
        yield "hub's memory, MB", "", psutil.Process(deck.hub_pid).memory_info().rss / 1e6, 150
    peer = asyncio.run(data_table_update())
    yield (
        "key to frame, p95 / a DataTable's cell update",
        f"{many * 1e3:.1f} / {peer * 1e3:.0f} ms",
        many / peer,
        0.1,
    )
    early, late = wall_growth()
    yield (
        "wall's memory after 24 hours / after 6",
        f"{late / 1e6:.1f} / {early / 1e6:.1f} MB",
        late / early,
        1.05,
    )


def main():
    """Returns the number of targets that were missed."""
    missed = 0
    for name, figures, value, most in measure():
        missed += value > most
        verdict = "ok" if value <= most else "MISSED"
        print(f"{name:<48}{figures:>18}{value:>9.2f}  (at most {most:.3g}) {verdict}", flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(min(1, main()))
