"""Much output for many connections is spread over rounds of the loop, and all of it arrives."""

import random

import pytest

from parleymq.swiftlets.net.write_share import ROUND_BYTES
from tests.swiftlets.net.test_pacing import Rig, say


def written(peers):
    return sum(len(data) for _, transport in peers for data in transport.writes)


def fan_out(rig, peers, body):
    rig.turn.call(lambda: [say(connection, body) for connection, _ in peers])


@pytest.mark.parametrize(("count", "size"), [(400, 2**16), (30, 2**20), (6, 10 * 2**20)])
def test_a_round_writes_only_its_share(count, size):
    rig, body = Rig(), random.Random(size).randbytes(size)
    peers = [rig.connect() for _ in range(count)]
    fan_out(rig, peers, body)
    totals = [0, written(peers)]
    while rig.clock.step():
        totals.append(written(peers))
    assert max(map(int.__sub__, totals[1:], totals)) <= 2 * ROUND_BYTES
    assert all(b"".join(transport.writes) == body for _, transport in peers)


def test_small_writes_replication_and_last_words_do_not_wait():
    rig = Rig()
    peers = [rig.connect() for _ in range(40)]
    small, standby, leaving, large = others = [rig.connect() for _ in range(4)]
    standby[0].mark_as_replication()
    fan_out(rig, peers, bytes(2**20))
    fan_out(rig, [small], b"x")
    fan_out(rig, others[1:], bytes(2**16))
    rig.turn.call(leaving[0].close)
    assert [written([each]) for each in (small, standby, leaving, large)] == [1, 2**16, 2**16, 0]
