from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from jobdeck.console.hub.job import Job
from jobdeck.console.hub.placement import MOST_AWAITED, Need, Room, Rooms, Size, place, rank


def room(name, free, cpus=8, memory=100, leases=0):
    return Room(Size(free, memory), name, Size(cpus, memory), leases)


def need(node, cpus, memory):
    return Need(Size(cpus, memory), node)


def placed(wishes, rooms):
    """Each wish is a need, or a need and a priority. Ids count from 1."""
    if isinstance(rooms, list):
        by_name = {room.node: room for room in rooms}
        rooms = Rooms(by_name.get)
        rooms.begin(by_name)
    lanes = {}
    for number, wish in enumerate(wishes, 1):
        need, priority = (wish, 0) if isinstance(wish, Need) else wish
        lanes.setdefault(need, []).append(Job(number, number, None, None, "job", priority, "queued"))
    heads = sorted((min(map(rank, jobs)), need) for need, jobs in lanes.items())
    placements = place(heads, lambda need: iter(sorted(lanes[need], key=rank)), rooms)
    return [(each.job.id, each.node, each.ahead) for each in placements]


ONE, FOUR = need(None, 1, 0), need(None, 4, 0)


def test_jobs_go_where_most_is_free():
    assert [node for _, node, _ in placed([ONE] * 3, [room("a", 4), room("b", 2)])][:2] == ["a", "a"]


def test_priority_goes_first_and_then_the_lower_id():
    wishes = [ONE, (need(None, 1, 5), 1), ONE, (ONE, 2)]
    assert [job for job, _, _ in placed(wishes, [room("a", 3)])] == [4, 2, 1]


def test_small_jobs_do_not_take_the_node_that_a_large_one_waits_for():
    assert placed([FOUR, ONE, ONE, ONE], [room("a", 3), room("b", 1)]) == [(2, "b", False)]
    assert placed([need(None, 1, 200), ONE], [room("a", 3, memory=300)._replace(free=Size(3, 100))]) == []


def test_a_job_that_can_never_fit_blocks_nobody():
    assert placed([need(None, 99, 0), need("elsewhere", 1, 0), ONE], [room("a", 1)]) == [(3, "a", False)]


def test_a_free_slot_goes_before_a_lease():
    rooms = [room("busy", 0, leases=1), room("idle", 1)]
    assert placed([ONE] * 3, rooms) == [(1, "idle", False), (2, "busy", True)]


def test_a_queue_of_large_jobs_keeps_only_a_few_nodes_waiting():
    rooms = [room(f"n{index}", 1) for index in range(MOST_AWAITED + 3)]
    assert len(placed([FOUR] * 100 + [ONE] * 100, rooms)) == 3


def test_a_node_that_lost_its_room_unannounced_gets_nothing():
    truth = {"a": room("a", 8), "b": room("b", 6), "c": room("c", 2)}
    rooms = Rooms(truth.get)
    rooms.begin(truth)
    del truth["a"]
    truth["b"] = room("b", 1)
    rooms.begin([])
    assert placed([ONE], rooms) == [(1, "c", False)]


needs = st.builds(
    need, st.sampled_from([None, "n0", "n[12]"]), st.integers(1, 5), st.sampled_from([0, 30, 70])
)


@given(st.lists(st.tuples(needs, st.integers(0, 2)), max_size=30), st.lists(st.integers(1, 8), max_size=4))
def test_no_node_is_overfilled_and_no_job_placed_twice(wishes, frees):
    placements = placed(wishes, [room(f"n{index}", free) for index, free in enumerate(frees)])
    assert len({job for job, _, _ in placements}) == len(placements)
    cpus, memory = Counter(), Counter()
    for job, node, _ in placements:
        need = wishes[job - 1][0]
        assert need.allows(node, ())
        cpus[node] += need.size.cpus
        memory[node] += need.size.memory
    assert all(cpus[f"n{index}"] <= free and memory[f"n{index}"] <= 100 for index, free in enumerate(frees))
