import os

import pytest
from hypothesis import HealthCheck, settings

from tests.harness import Deck
from tests.rigs import LINKS, make_rig

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"nothing may be skipped in CI: {report.longrepr}"
    return report


@pytest.fixture
def deck(tmp_path):
    """No config, and no hub until the first command."""
    deck = Deck(tmp_path)
    yield deck
    deck.close()


@pytest.fixture(params=LINKS)
def rig(request, deck):
    """`deck` with one pool, `main`, of one node with 8 cpus, which is up."""
    with make_rig(request.param, deck) as rig:
        deck.configure(pools={"main": rig.pool(cpus=8)})
        deck.cli("hub", "start")
        deck.node_reaches(rig.node, "up")
        yield rig
