"""The soak's checkers fail when they should."""

import contextlib

import pytest

from testbed.processes import RouterProcess
from testbed.waiting import eventually

from .clients import Native
from .gauges import Gauges
from .ledger import Ledger, body_of
from .traffic import only


def test_a_confirmed_message_that_goes_missing_is_reported(router):
    ledger = Ledger()
    with contextlib.closing(Native([router.port])) as client:
        client.open_sender("inbox")
        client.send(numbers := [ledger.issue(only("inbox")) for _ in range(5)])
        ledger.confirm(numbers)
        with client.session.consumer("inbox", selector="label = 'message 3'") as thief:
            thief.receive(30).ack()
        client.subscribe("inbox")
        for _ in range(4):
            delivery = eventually(client.receive)
            ledger.receive("inbox", delivery.body, delivery.redelivered)
    assert ledger.problems() == ["inbox never got 1 confirmed messages, from number 3 on"]


@pytest.mark.parametrize(
    ("sink", "body", "problem"),
    [
        ("inbox", body_of(0), "twice"),
        ("inbox", body_of(0) + b"!", "damaged"),
        ("elsewhere", body_of(0), "not for it"),
    ],
    ids=["doubled", "damaged", "misrouted"],
)
def test_a_wrong_delivery_is_reported(sink, body, problem):
    ledger = Ledger()
    ledger.confirm([ledger.issue(only("inbox"))])
    ledger.receive("inbox", body_of(0), redelivered=False)
    ledger.receive("inbox", body_of(0), redelivered=True)
    assert ledger.problems() == []
    ledger.receive(sink, body, redelivered=False)
    assert problem in "".join(ledger.problems())


def test_what_keeps_growing_is_reported(tmp_path):
    with RouterProcess(tmp_path) as router, contextlib.ExitStack() as never_closed:
        gauges = Gauges({"leaky": router}, {"memory": 2, "disk": 2, "descriptors": 2})
        for _ in range(8):
            gauges.read()
        assert gauges.problems() == []
        for _ in range(8):
            client = never_closed.enter_context(contextlib.closing(Native([router.port])))
            client.session.send("never read", bytes(2 << 20))
            gauges.read()
    assert [problem.split()[0] for problem in gauges.problems()] == [
        "disk",
        "memory",
        "descriptors",
    ]
