"""Fifty SSH nodes on loopback, each with an sshd and a home of its own, beside ClusterShell's `clush`."""

import contextlib
import shutil
import statistics
import time

from tests.bench.measuring import (
    VENV,
    cpu_seconds,
    fresh_deck,
    in_pairs,
    install,
    process_seconds,
    resident_mb,
    say,
)
from tests.harness import end_processes_under
from tests.servers.provide import SEARCH_PATH, oldest_python
from tests.servers.sshd import USER, Sshd

NODES = 50
NAMES = f"n[1-{NODES}]"
COMMAND = ("uname", "-r")
IDLE_SECONDS = 30


class Fleet:
    def __init__(self, deck, servers):
        self._deck = deck
        self._servers = servers
        self._config = deck.folder / "ssh_config"
        known_hosts = deck.folder / "known_hosts"
        known_hosts.write_text("".join(server.known_hosts_line for server in servers))
        self._config.write_text(
            "".join(
                f"Host n{n}\nPort {each.port}\nIdentityFile {each.key}\n" for n, each in enumerate(servers, 1)
            )
            + f"Host *\nHostName 127.0.0.1\nUser {USER}\nUserKnownHostsFile {known_hosts}\n"
        )
        deck.environment["PATH"] = SEARCH_PATH
        pool = {"driver": "ssh", "hosts": [NAMES], "ssh_config": str(self._config), "python": oldest_python()}
        deck.configure(pools={"lab": pool})

    def clush(self):
        argv = [str(VENV / "bin/clush"), "-qS", "-b", "-w", NAMES, "-o", f"-F {self._config}", *COMMAND]
        return process_seconds(argv, self._deck.environment)

    def execute(self):
        argv = [self._deck.command, "exec", "--nodes", NAMES, "--", *COMMAND]
        return process_seconds(argv, self._deck.environment)

    def first_connection(self, cached):
        """From no hub and no agent to the command's result on every node."""
        end_processes_under(self._deck.folder)
        for server in () if cached else self._servers:
            shutil.rmtree(server.home / ".local", ignore_errors=True)
        began = time.perf_counter()
        self._deck.cli("hub", "start")
        while any(node["state"] != "up" for node in self._deck.ask("nodes")):
            assert time.perf_counter() - began < 120, self._deck.ask("nodes")
            time.sleep(0.1)
        self.execute()
        return time.perf_counter() - began


def _compare(work, ours, fleet, target):
    mine, theirs, ratio = in_pairs(ours, fleet.clush)
    say(work, f"{mine:.3f} s; clush {theirs:.2f} s", ratio, target)


def main():
    with fresh_deck() as deck, contextlib.ExitStack() as stack:
        install("ClusterShell")
        fleet = Fleet(deck, [stack.enter_context(Sshd(deck.folder / f"n{n}")) for n in range(1, NODES + 1)])
        _compare(
            "first exec, code not on the nodes", lambda: fleet.first_connection(False), fleet, "at most 2x"
        )
        _compare("first exec, code cached", lambda: fleet.first_connection(True), fleet, "at most 2x")
        _compare(f"exec on {NODES} connected nodes", fleet.execute, fleet, "at most 0.1x")
        hub, agents = deck.hub_pid, [deck.agent_pid(f"n{n}") for n in range(1, NODES + 1)]
        before = cpu_seconds(hub)
        time.sleep(IDLE_SECONDS)
        share = (cpu_seconds(hub) - before) / IDLE_SECONDS
        say(f"idle hub with {NODES} nodes", f"{share:.2%} of a core", target="under 1%")
        say(
            "idle agent",
            f"{statistics.median(map(resident_mb, agents)):.1f} MB resident",
            target="under 25 MB",
        )


if __name__ == "__main__":
    main()
