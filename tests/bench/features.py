"""Each feature once through each interface and link, small and large, to show where the worst gap is."""

import shlex
import shutil
import time
from contextlib import closing

from tests.bench.measuring import fresh_deck, say, seconds
from tests.bench.screens import Screen
from tests.harness import eventually
from tests.rigs import LINKS, make_rig

SLOTS = 200

# A feature sets the hub up for a size, then yields each step: its name, its command, and for the console
# the keys to press with the text that each must bring.


def output(deck, lines):
    job = deck.run("--wait", "--shell", f"seq {lines}; echo THE-$((1 + 1))")
    yield "read a log of {:,} lines", f"logs {job}", [(f":{job}\r", "Logs"), ("l", "THE-2")]


def tree(deck, processes):
    job = deck.shell(f"for i in $(seq {processes - 1}); do sleep 1000 & done; wait")
    deck.processes(job, processes)
    yield "show a tree of {:,} processes", f"tree {job}", [(f":{job}\r", "├─")]
    deck.cli("kill", job)


def actions(deck, jobs):
    first = deck.run("--array", f"1-{jobs}", "sleep", "1000")
    eventually(lambda: len(deck.jobs("state=running")) == jobs)
    for action, key, state in (("hold", "h", "frozen"), ("release", "u", "running"), ("kill", "x", "killed")):
        keys = [(key, f"would {action}"), ("y", f"): {state}")]
        yield f"{action} {{:,}} running jobs", f"{action} {first}-{first + jobs - 1}", keys


def files(deck, count):
    for folder in ("in", "back"):
        shutil.rmtree(deck.work / folder, ignore_errors=True)
        (deck.work / folder).mkdir()
    for number in range(count):
        (deck.work / "in" / str(number)).write_text(str(number))
    yield "send and fetch {:,} files", "run --wait --send in --fetch in --fetch-to back true", None


def errand(deck, lines):
    yield "exec with {:,} lines of output", f"exec --nodes '*' -- seq {lines}", None


def batch(deck, jobs):
    lines = (
        f"- {{name: s{n}, command: 'echo {n}; exit {n % 7}', label: {{k: v{n % 50}}}}}" for n in range(jobs)
    )
    (deck.work / "mixed.yaml").write_text("\n".join(["jobs:", *lines]))
    yield "submit {:,} unlike jobs", "submit mixed.yaml", None
    deck.cli("wait", "batch=mixed", code=1)
    yield "list them", "ls batch=mixed", None
    yield "filter them", "ls batch=mixed label.k=v3", [("/batch=mixed label.k=v3\r", "exit code 3")]
    yield "sum them up", "report batch=mixed", [("3", "exit 6")]
    yield "read the events", "events", [("4", "batch")]
    yield "retry the failures", "retry batch=mixed state=failed", [("r", "would retry"), ("y", "): queued")]
    deck.cli("wait", "batch=mixed", code=1)
    yield "prune them", "prune all", None


ON_NODES = {
    output: (100, 10_000_000),
    tree: (10, 1000),
    actions: (2, SLOTS),
    files: (10, 10_000),
    errand: (1, 100_000),
}
IN_THE_HUB = {batch: (100, 10_000)}


def by_command(deck, line, keys):
    return seconds(deck.cli, *shlex.split(line), text=False)


def by_script(deck, line, keys):
    return seconds(deck.cli, "script", "-", input=line.encode(), text=False)


def by_console(deck, line, keys):
    """What has no keys of its own is typed as a command there, and is not timed again."""
    if keys is None:
        by_command(deck, line, keys)
        return None
    with closing(Screen([deck.command], deck.environment)) as screen:
        screen.wait_for("STATE")
        screen.drain(0.5)
        began = time.perf_counter()
        for pressed, text in keys:
            screen.type(pressed)
            screen.wait_for(text)
        return time.perf_counter() - began


def survey(deck, link, feature, size):
    steps = {}
    for interface in (by_command, by_script, by_console):
        for name, line, keys in feature(deck, size):
            steps.setdefault(name.format(size), []).append(interface(deck, line, keys))
    for name, times in steps.items():
        faces = zip(("CLI", "script", "console"), times, strict=True)
        say(f"{link}: {name}", "; ".join(f"{face} {took * 1e3:,.0f}" for face, took in faces if took) + " ms")


def main():
    for link in LINKS:
        with fresh_deck() as deck, make_rig(link, deck) as rig:
            deck.configure(pools={"main": rig.pool(cpus=SLOTS, shared_filesystem=False)})
            deck.cli("run", "--wait", "true")
            for feature, sizes in (ON_NODES | IN_THE_HUB if link == "local" else ON_NODES).items():
                for size in sizes:
                    survey(deck, link, feature, size)
