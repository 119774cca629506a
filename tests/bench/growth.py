"""Chains, batch files and transfers at two sizes. Linear growth is 10x."""

import os
import statistics
import subprocess

from tests.bench.measuring import fresh_deck, in_pairs, say, seconds
from tests.rigs import make_rig
from tests.servers.provide import program

GROWTH = "about 10x"


def submit_seconds(lines, *options):
    with fresh_deck() as deck:
        (deck.work / "batch.yaml").write_text("jobs:\n" + "".join(f"  - {line}\n" for line in lines))
        deck.cli("run", "--wait", "true")
        return seconds(deck.cli, "submit", "batch.yaml", *options)


def chain(steps):
    lines = [
        f"{{name: s{n}, command: [/bin/true], after: [{f's{n - 1}' if n else ''}]}}" for n in range(steps)
    ]
    return submit_seconds(lines, "--wait")


def batch_file(jobs):
    return submit_seconds(
        f"{{name: j{n}, command: [work, --part, {n}], retries: 2, hold: yes}}" for n in range(jobs)
    )


def transfers():
    with fresh_deck() as deck, make_rig("ssh", deck) as rig:
        deck.configure(pools={"main": rig.pool()})
        deck.cli("run", "--wait", "true")
        source, block, taken = deck.work / "data", os.urandom(1_000_000), []

        def ours():
            took = seconds(deck.cli, "run", "--wait", "--send", "data", "true")
            deck.cli("prune", "last", "--files")
            return took

        def scp():
            took = seconds(
                subprocess.run,
                [program("scp"), "-Oq", "-F", rig.config, source, f"{rig.node}:copy"],
                check=True,
            )
            (rig.server.home / "copy").unlink()
            return took

        for megabytes in (100, 1000):
            with source.open("wb") as file:
                file.writelines(block for _ in range(megabytes))
            mine, peer, ratio = in_pairs(ours, scp)
            say(f"sending {megabytes:,} MB over SSH", f"{mine:.2f} s; scp {peer:.2f} s", ratio)
            taken.append(mine)
        say("its growth", "", taken[1] / taken[0], GROWTH)


def main():
    for work, measure, size in (
        ("a chain of {:,} steps", chain, 1000),
        ("a batch file of {:,} jobs", batch_file, 100_000),
    ):
        small, large = (statistics.median(measure(n) for _ in range(3)) for n in (size // 10, size))
        say(work.format(size), f"{large:.2f} s; a tenth {small:.2f} s", large / small, GROWTH)
    transfers()
