from tests.rigs.ssh import Rig


def test_a_job_outlives_a_cut(deck):
    with Rig(deck) as rig:
        deck.configure(pools={"main": rig.pool()})
        assert deck.cli("run", "--follow", "--", "echo", "hi", timeout=20).stdout == "hi\n"
        rig.cut()
        assert deck.cli("run", "--follow", "--", "echo", "hi", timeout=20).stdout == "hi\n"
