"""The smallest program that uses all nine performatives. Proton decodes what the router says."""

import proton
import pytest

from parleymq.stacks.amqp10.performatives import make
from testbed.amqp10 import ACCEPTED, AMQP, frame

NAMES = "open begin attach flow transfer disposition detach end close".split()  # noqa: SIM905
WINDOWS = {"next_outgoing_id": 0, "incoming_window": 2048, "outgoing_window": 2048}
HELLO = bytes(proton.Message("Hello World!").encode())
SENDER = {"name": "sender", "role": False, "target": make("target", address="my_queue")}
RECEIVER = {"name": "receiver", "role": True, "source": make("source", address="my_queue")}
CREDIT = {"next_incoming_id": 0, "delivery_count": 0, "link_credit": 200} | WINDOWS

# What the client sends, and what the router answers.
STEPS = [
    (AMQP, ["header"]),
    (frame("open", container_id="hello"), ["open"]),
    (frame("begin", **WINDOWS), ["begin", "flow"]),
    (frame("attach", handle=0, initial_delivery_count=0, **SENDER), ["attach", "flow"]),
    (frame("attach", handle=1, **RECEIVER), ["attach"]),
    (frame("transfer", HELLO, handle=0, delivery_id=0, delivery_tag=b"0"), ["disposition"]),
    (frame("flow", handle=1, **CREDIT), ["transfer"]),
    (frame("disposition", role=True, first=0, settled=True, state=ACCEPTED), []),
    (frame("detach", handle=1, closed=True), ["detach"]),
    (frame("detach", handle=0, closed=True), ["detach"]),
    (frame("end"), ["end"]),
    (frame("close"), ["close"]),
]
UNTIL_RECEIVED = 7


def read(bare):
    head = bare.input.read(8)
    if head == AMQP:
        return "header", [], b""
    body = bare.input.read(int.from_bytes(head[:4], "big") - 8)
    data = proton.Data()
    size = data.decode(body)
    performative = data.get_object()
    return NAMES[performative.descriptor - 0x10], performative.value, body[size:]


def converse(bare, steps):
    bare.write(b"".join(sent for sent, _ in steps))
    expected = [name for _, answers in steps for name in answers]
    answers = [read(bare) for _ in expected]
    assert [name for name, _, _ in answers] == expected
    return answers


@pytest.mark.parametrize("pipelined", [False, True])
def test_it_gives_the_performatives_in_order(bare, connect, pipelined):
    runs = [STEPS[:UNTIL_RECEIVED], STEPS[UNTIL_RECEIVED:]] if pipelined else [[s] for s in STEPS]
    answers = [answer for steps in runs for answer in converse(bare, steps)]
    assert bare.input.read() == b""
    _, opened, begun, _, sender, credit, receiver, confirm, transfer, *_ = (a[1] for a in answers)

    assert "ANONYMOUS-RELAY" in opened[7].elements
    assert {"queue-prefix", "topic-prefix"} <= opened[9].keys()
    assert begun[0] == 0
    assert (sender[0], sender[2], sender[5], sender[6].value) == (
        "sender",
        True,
        None,
        ["my_queue"],
    )
    assert credit[4] == 0 and credit[6] >= 1000
    assert (receiver[0], receiver[2], receiver[5].value[0]) == ("receiver", False, "my_queue")
    assert confirm[:4] == [True, 0, None, True] and confirm[4].descriptor == 0x24
    assert (transfer[0], transfer[4], answers[8][2]) == (1, False, HELLO)
    assert connect().bodies("my_queue") == []


def test_it_may_come_a_byte_at_a_time(bare):
    for sent, expected in STEPS:
        for byte in sent:
            bare.write(bytes([byte]))
        assert [read(bare)[0] for _ in expected] == expected


def test_a_message_that_is_not_accepted_stays(bare, connect):
    converse(bare, STEPS[:UNTIL_RECEIVED])
    converse(bare, STEPS[UNTIL_RECEIVED + 1 :])
    peer = connect()
    assert len(peer.drain(peer.receiver("my_queue"))) == 1
