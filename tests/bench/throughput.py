"""Tiny jobs, from submit to last result, beside xargs and HyperQueue."""

import contextlib
import subprocess

from tests.bench.floors import spawning_seconds
from tests.bench.hyperqueue import hyperqueue
from tests.bench.measuring import fresh_deck, in_pairs, say, seconds
from tests.rigs import LINKS, make_rig
from tests.servers.proxy import Proxy

JOBS = 5000
SLOTS = 8
COMMAND = ("/bin/true", "1")
ROUND_TRIP = 0.02


def xargs():
    arguments = "1\n" * JOBS
    return JOBS / seconds(
        subprocess.run, ["xargs", f"-P{SLOTS}", "-n1", "/bin/true"], input=arguments, text=True, check=True
    )


@contextlib.contextmanager
def rate_through(link, delay=0.0):
    with fresh_deck() as deck, make_rig(link, deck) as rig, contextlib.ExitStack() as stack:
        pool = rig.pool(cpus=SLOTS)
        if delay:
            port = stack.enter_context(Proxy(rig.server.port, delay / 2)).port
            if link == "ssh":
                rig.write_config(f"Port {port}", f"HostKeyAlias [127.0.0.1]:{rig.server.port}")
            else:
                pool["url"] = f"redis://127.0.0.1:{port}"
        deck.configure(pools={"main": pool})
        deck.cli("run", "--wait", "true")
        yield lambda: JOBS / seconds(deck.cli, "run", "--wait", "--array", f"1-{JOBS}", *COMMAND)


def floor():
    return JOBS / spawning_seconds(COMMAND, JOBS, SLOTS)


def compare(work, ours, theirs, peer, target=None):
    mine, others, ratio = in_pairs(ours, theirs)
    say(work, f"{mine:,.0f}/s; {peer} {others:,.0f}/s", ratio, f"at least {target}x" if target else "")


def main():
    for link in LINKS:
        with rate_through(link) as rate:
            compare(
                f"{JOBS:,} jobs, {SLOTS} slots, {link}", rate, xargs, "xargs", 0.8 if link == "local" else 0.6
            )
    with rate_through("local") as local:
        for link in ("ssh", "redis"):
            for delay, target in ((0, 0.8), (ROUND_TRIP, 0.6)):
                with rate_through(link, delay) as rate:
                    compare(
                        f"the same, {link}, {delay * 1000:.0f} ms added round trip",
                        rate,
                        local,
                        "local",
                        target,
                    )
        with hyperqueue(SLOTS) as peer:

            def theirs():
                return JOBS / peer(JOBS, *COMMAND)

            compare("the same, local", local, theirs, "HyperQueue", 4)
            compare("its floor: a loop that only spawns, with two logs", floor, theirs, "HyperQueue")
