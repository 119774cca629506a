"""The real HyperFlow engine, from npm, with our executor on its PATH."""

import shutil

import pytest

from tests.harness import shared_data
from tests.servers.hyperflow import Site

pytestmark = [pytest.mark.engines, pytest.mark.timeout(400)]


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as site:
        yield site


def copy_diamond(site):
    for name in ("workflow.json", "input.txt"):
        shutil.copyfile(shared_data("diamond") / name, site.work / name)
    return (shared_data("diamond") / "expected-result.txt").read_text()


def handled(site):
    """Only our executor leaves these marks."""
    return len(list(site.redis.scan_iter("jobdeck:hf:*:reported")))


def test_the_diamond_gives_the_right_result(site):
    expected = copy_diamond(site)
    site.finish(site.engine())
    assert (site.work / "result.txt").read_text() == expected
    assert handled(site) == 4 and len(list((site.work / "logs-hf").iterdir())) == 12


def test_montage_completes_as_a_dry_run(site):
    shutil.copyfile(shared_data("hyperflow-montage143.json"), site.work / "workflow.json")
    engine = site.engine(
        function="redisCommand", DRY_RUN=1, REDIS_CMD_WAIT_TIME_MS=100, REDIS_CMD_MAX_PARALLELISM=50
    )
    site.finish(engine, timeout=380)
    assert handled(site) == 143
    assert {site.redis.hget(f"wf:1:task:{n}", "status") for n in range(1, 144)} == {b"finished"}
    assert not site.redis.exists("wf:1:tasksPendingCompletionHandling")
