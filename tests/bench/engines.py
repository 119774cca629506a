"""How often an engine is called, by the number of its queued jobs and of open consoles."""

import os
import pty
import threading
import time

from tests.bench.measuring import fresh_deck, say
from tests.bench.watching import drain
from tests.harness import eventually, numbers_in
from tests.rigs import make_rig
from tests.servers import htcondor, slurm

INTERVAL = 0.5
POLLS = 5
COMMANDS = {
    "slurm": ("sbatch", "scancel", "scontrol", "sinfo", "sacct", "sstat"),
    "htcondor": ("condor_submit", "condor_history", "condor_hold", "condor_rm", "condor_status"),
}


def calls_a_minute(calls, polls):
    """From one poll to a later one, once the pause between them has stopped growing."""

    def at_poll(number):
        eventually(lambda: len(numbers_in(polls)) >= number, timeout=300)
        return time.monotonic(), len(numbers_in(calls))

    steady = len(numbers_in(polls)) + 7
    (began, before), (ended, after) = at_poll(steady), at_poll(steady + POLLS)
    return (after - before) / (ended - began) * 60


def open_console(deck):
    ours, theirs = pty.openpty()
    size = {"TERM": "xterm-256color", "LINES": "40", "COLUMNS": "140"}
    console = deck.start(stdin=theirs, stdout=theirs, stderr=theirs, env=size)
    os.close(theirs)
    threading.Thread(target=drain, args=(ours,), daemon=True).start()
    return console


def measure(server):
    with fresh_deck() as deck, make_rig(server.name, deck, server) as rig:
        deck.folder.chmod(0o777)
        calls, polls = deck.folder / "calls", deck.folder / "polls"
        for name in COMMANDS[server.name]:
            rig.stand_in(name, f'echo 1 >> {calls}; real "$@"')
        rig.stand_in(rig.queue_command, f'echo 1 >> {calls}; echo 1 >> {polls}; real "$@"')
        deck.configure(pools={"main": rig.pool(poll_interval=f"{INTERVAL}s")})
        rates = []
        for more, total in ((10, 10), (990, 1000)):
            deck.run("--array", f"1-{more}", *rig.never_starts, "--", "true")
            eventually(lambda total=total: len(server.queue()) == total)
            rates.append(calls_a_minute(calls, polls))
        consoles = [open_console(deck) for _ in range(5)]
        watched = calls_a_minute(calls, polls)
        assert all(console.poll() is None for console in consoles)
        assert len(deck.jobs("state=queued")) == 1000
    few, many = rates
    say(
        f"{server.name} calls a minute, 1,000 jobs queued",
        f"{many:.1f}; with 10: {few:.1f}",
        many / few,
        "1x at most",
    )
    say("  with five consoles open", f"{watched:.1f}; with none: {many:.1f}", watched / many, "1x")


def main():
    for module, server in ((slurm, slurm.Slurm), (htcondor, htcondor.Htcondor)):
        module.provide()
        with server() as running:
            measure(running)
