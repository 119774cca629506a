"""The short chaos run, and that its audit notices each kind of broken promise."""

import subprocess
import sys

import pytest

from tests.chaos.audit import History, Policy, audit
from tests.harness import ROOT, needs_root
from tests.servers.provide import oldest_python, program


@pytest.mark.timeout(900)
def test_promises_hold_under_random_faults():
    needs_root()
    for name in ("ip", "sshd", "redis-server", "libnss_wrapper.so"):
        program(name)
    oldest_python()
    command = [sys.executable, "-m", "tests.chaos", "--faults", "30", "--jobs", "1500", "--seed", "1"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "1,500 jobs\n" in done.stdout


def attempt(number, state, cause="exit", exit_code=0):
    when = {"started_at": 0, "ended_at": 1, "node": "n", "reason": ""}
    return {"attempt": number, "state": state, "cause": cause, "exit_code": exit_code, **when}


GOOD, BAD = attempt(1, "succeeded"), attempt(1, "failed", exit_code=3)
FIRST, SECOND = "start 1 1 n boot 9", "start 1 2 n boot 9"


@pytest.mark.parametrize(
    ("lines", "attempts", "problem"),
    [
        ([FIRST, "end 1 1 0"], [GOOD], None),
        ([], [], "forgotten"),
        ([FIRST, FIRST, "end 1 1 0"], [GOOD], "started 2 times"),
        ([FIRST], [GOOD], "false success"),
        ([FIRST, "end 1 1 4"], [BAD], "the true one is 4"),
        ([FIRST, "end 1 1 3", SECOND], [BAD], "the hub does not know"),
        ([FIRST, "end 1 1 3", SECOND, "end 1 2 0"], [BAD, attempt(2, "succeeded")], "ran 2 times"),
        ([FIRST, SECOND, "end 1 1 3", "end 1 2 0"], [BAD, attempt(2, "succeeded")], "side by side"),
        ([FIRST], [attempt(1, "failed", "lost")], "nothing explains"),
        ([FIRST], [attempt(1, "killed", "operator")], "nobody asked"),
    ],
)
def test_the_audit_finds_what_is_wrong(tmp_path, lines, attempts, problem):
    history = History(tmp_path / "ledger", {1: Policy()})
    history.ledger.write_text("".join(f"{line}\n" for line in lines))
    jobs = {1: {**attempts[-1], "attempts": attempts}} if attempts else {}
    found = "\n".join(audit(history, jobs, []))
    assert problem in found if problem else not found
