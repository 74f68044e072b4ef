"""Millions of delayed messages, through a restart after which all of them are due.

SOAK_DELAYED=10000000 pytest -s -m long tests/soak/test_many_delayed.py
"""

import os
import random
import time

import pytest

from parleymq.testing.conformance.samples import encode
from testbed import amqp091
from testbed.bystander import Bystander
from testbed.waiting import eventually
from tests.support.raw_client import RawClient, persistent

COUNT = int(os.environ.get("SOAK_DELAYED", 200_000))
BATCH = 2000
DELAY_MS = 10_000 + COUNT // 100
PATIENCE_SECONDS = 120 + COUNT // 5000


def check_bounds(phase, router, bystander):
    peak_bytes, busy_seconds = router.memory_bytes("VmHWM"), bystander.worst()[1]
    print(f"\n{phase}: {peak_bytes // 10**6} MB, round trip {busy_seconds * 1000:.0f} ms")
    assert peak_bytes < 400 * 10**6
    assert busy_seconds < 0.1


def send_all(client, spread_ms):
    dice, batch = random.Random(1), [persistent(b"0123456789") for _ in range(BATCH)]
    for message in batch:
        message.deliver_at_ms = DELAY_MS + dice.randrange(spread_ms)
    client.log_in()
    client.ask("open_session", session=1)
    client.ask("open_producer", session=1, producer=1, destination="q")
    for sent in range(0, COUNT, BATCH):
        client.write(encode(client.codec, "send", {"producer": 1, "sequence": sent + 1}, batch, 0))
    while client.receive().fields.get("sequence") != COUNT:
        pass


@pytest.mark.long
@pytest.mark.timeout(3 * PATIENCE_SECONDS)
@pytest.mark.parametrize("spread_ms", [1, 10_000])
def test_they_fit_in_memory_and_all_arrive(router_process, spread_ms):
    router = router_process
    with RawClient(router.port) as client, Bystander(router) as bystander:
        send_all(client, spread_ms)
        with amqp091.connect(router.port) as peer:
            check_bounds(f"{COUNT - peer.status().message_count} waiting", router, bystander)
    router.stop()
    time.sleep((DELAY_MS + spread_ms) / 1000)
    router.start()
    with amqp091.connect(router.port) as peer, Bystander(router) as bystander:
        eventually(lambda: peer.status().message_count >= COUNT, PATIENCE_SECONDS)
        assert peer.status().message_count == COUNT
        check_bounds("released", router, bystander)
