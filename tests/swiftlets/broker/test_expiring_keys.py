"""What stacks ask the router to remember is counted, bounded, and gone once it is deleted."""

import tracemalloc

from tests.support.core_rig import CoreRig

DAY_MS = 24 * 3600 * 1000


def test_deleted_keys_leave_nothing_behind():
    rig = CoreRig()

    def churn(first):
        for number in range(first, first + 2000):
            rig.client.remember(f"link {number}", [b"tag"], DAY_MS)
            rig.client.remember(f"link {number}", None, 0)

    rig.do(churn, 0)
    rig.settle()
    tracemalloc.start()
    rig.do(churn, 2000)
    rig.settle()
    held = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/broker/*")])
    tracemalloc.stop()
    assert sum(trace.size for trace in held.traces) < 30_000
    assert rig.budgets.memory.connections.used_bytes == 0


def test_churn_leaves_no_room_for_new_keys_of_the_user_who_causes_it():
    rig = CoreRig(budget_bytes=8 * 2**20)
    careful = rig.log_in()
    careful.user = "careful"
    rig.do(careful.remember, "link", "kept", DAY_MS)
    for key in filter(rig.client.may_remember, map(str, range(5000))):
        rig.do(rig.client.remember, key, 1, DAY_MS)
    assert 2**20 < rig.budgets.memory.connections.used_bytes < 2 * 2**20 + 1000
    assert (careful.recall("link"), rig.client.recall("0")) == ("kept", 1)
    assert careful.may_remember("another") and rig.client.may_remember("0")
    rig.do(rig.client.remember, "0", None, 0)
    rig.do(rig.client.remember, "1", None, 0)
    assert rig.client.may_remember("another")


def test_a_key_ends_a_while_after_it_was_last_written():
    rig = CoreRig()
    for passing_ms in (4000, 4000):
        rig.do(rig.client.remember, "link", 1, 5000)
        rig.settle(passing_ms)
    assert rig.client.recall("link") == 1
    rig.settle(2000)
    assert (rig.client.recall("link"), rig.budgets.memory.connections.used_bytes) == (None, 0)
