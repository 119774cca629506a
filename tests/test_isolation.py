"""Other users and containers."""

import os
import pwd
import shutil
import subprocess
import sys

import pytest

from tests.harness import ROOT, eventually, is_alive, kill_outright, needs_root
from tests.servers.provide import TOOLS, program


def test_another_user_must_be_allowed_and_gains_nothing_of_ours(deck, open_folder):
    assert "allow_users" in deck.cli("run", "--user", "nobody", "true", code=4).stderr
    needs_root()
    deck.configure(pools={"here": {"driver": "local", "allow_users": ["nobody", "no-such-user"]}})
    as_nobody = ("run", "--follow", "--user", "nobody", "--cwd", open_folder)
    script = "id -u; id -G; echo ${PRIVATE-unset} $USER > /dev/stdout; touch made"
    nobody = pwd.getpwnam("nobody")
    shown = deck.cli(*as_nobody, "--shell", f"({script}) | cat", env={"PRIVATE": "x"}).stdout
    assert shown.split() == [str(nobody.pw_uid), str(nobody.pw_gid), "unset", "nobody"]
    assert (open_folder / "made").stat().st_uid == nobody.pw_uid
    (deck.work / "ours").write_text("kept")
    (open_folder / "link").symlink_to(deck.work / "ours")
    assert "Permission denied" in deck.cli(*as_nobody, "--stdout", "link", "true", code=125).stderr
    assert (deck.work / "ours").read_text() == "kept"
    assert "no user no-such-user" in deck.finish(deck.run("--user", "no-such-user", "true"))["reason"]


def test_apptainer_runs_the_job_with_its_processes_in_the_tree(deck, open_folder):
    apptainer = os.path.realpath(program("apptainer"))
    image, work = open_folder / "image", open_folder / "a, b"
    for name in ("bin", "dev", "etc", "proc", "sys", "tmp"):
        (image / name).mkdir(parents=True)
    work.mkdir()
    work.chmod(0o777)
    shutil.copy(next(TOOLS.glob("root/**/bin/busybox"), None) or program("busybox"), image / "bin/busybox")
    for name in ("sh", "sleep", "ls"):
        (image / "bin" / name).symlink_to("busybox")
    deck.environment["PATH"] = f"{os.path.dirname(apptainer)}:{deck.environment['PATH']}"
    deck.configure(pools={"here": {"driver": "local", "allow_users": ["nobody"]}})
    # As root it would want capabilities that a sandbox lacks.
    user = ["--user", "nobody", "--env", f"HOME={open_folder}"] if os.getuid() == 0 else []
    options = [*user, "--image", image, "--cwd", work, "--env", "WORD=$(echo obeyed)"]
    done = deck.cli("run", "--follow", *options, "--shell", 'ls /bin; echo "$WORD" > made; exit 3', code=3)
    assert done.stdout.split() == ["busybox", "ls", "sh", "sleep"]
    assert (work / "made").read_text() == "$(echo obeyed)\n"
    job = deck.shell("sleep 1001 & sleep 1002; wait", *options)
    check_hold_and_kill(deck, job)


def sleepers(deck, job):
    found = [each for each in deck.processes(job) if each["command"] in ("sleep 1001", "sleep 1002")]
    return found if len(found) == 2 else None


def check_hold_and_kill(deck, job):
    pids = [each["pid"] for each in eventually(lambda: sleepers(deck, job))]
    deck.cli("hold", job)
    eventually(lambda: {each["state"] for each in sleepers(deck, job)} == {"stopped"})
    deck.cli("release", job)
    eventually(lambda: {each["state"] for each in sleepers(deck, job)} == {"sleeping"})
    deck.cli("kill", job)
    assert deck.job(job)["state"] == "killed"
    eventually(lambda: not any(map(is_alive, pids)))


@pytest.fixture
def docker(deck):
    stand_in = ROOT / "tests/servers/docker_stand_in.py"
    deck.stand_in(
        "docker", f'#!/bin/sh\nexec "{sys.executable}" -S "{stand_in}" client "{deck.folder}" "$@"\n'
    )
    deck.configure(pools={"here": {"driver": "local", "container_engine": "docker"}})
    with subprocess.Popen(
        [sys.executable, stand_in, "daemon", deck.folder], stdout=subprocess.PIPE
    ) as daemon:
        daemon.stdout.readline()
        yield
        deck.cli("hub", "stop", "--kill-jobs")
        daemon.kill()


def test_docker_jobs_are_seen_held_and_killed_through_the_daemon(deck, docker):
    script = "echo $JOBDECK_JOB_ID $GIVEN ${INHERITED-unset}; exit 3"
    options = ("--image", "busybox", "--env", "GIVEN=yes")
    done = deck.cli("run", "--follow", *options, "--shell", script, env={"INHERITED": "x"}, code=3)
    assert done.stdout == "1 yes unset\n"
    assert deck.finish(deck.run("--image", "missing", "true"))["cause"] == "launch"
    check_hold_and_kill(deck, deck.shell("sleep 1001 & sleep 1002; wait", *options))


def test_a_container_does_not_outlive_its_keeper(deck, docker):
    job = deck.shell("sleep 1001 & sleep 1002; wait", "--image", "busybox")
    pids = [each["pid"] for each in eventually(lambda: sleepers(deck, job))]
    kill_outright(deck.processes(job)[0]["ppid"])
    assert deck.finish(job)["cause"] == "lost"
    eventually(lambda: not any(map(is_alive, pids)))
