"""What a release has stored opens whole in every later one."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from jobdeck.console.hub.database import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_jobs_keep_their_records_and_go_on(deck, version):
    with closing(sqlite3.connect(deck.home / "jobs.db")) as database:
        database.executescript((Path(__file__).parent / f"released/format-{version}.sql").read_text())
    states = [job["state"] for job in deck.json("ls", "batch=nightly")]
    assert states == ["succeeded", "succeeded", "failed", "skipped", "held", "queued", "held"]
    assert [job["name"] for job in deck.jobs("label.team=x")] == ["fine[1]", "fine[2]"]
    assert [attempt["exit_code"] for attempt in deck.job(3)["attempts"]] == [3, 3]
    assert deck.json("run", "--key", "once", "true")["existing"]
    assert deck.json("scale", "web", "+1")["counts"] == {"held": 2}
    deck.cli("release", 5)
    deck.cli("wait", "5-6")
    assert deck.output(5) == "kept\n"
