"""The annotations of a `modified` outcome are kept or refused, and never silently skipped."""

import pytest

from parleymq.stacks.amqp10.performatives import make
from parleymq.stacks.model.formats.amqp10.sections import (
    HEADER,
    MESSAGE_ANNOTATIONS,
    read_sections,
)
from testbed.amqp10 import body_of, condition
from tests.support.small_budget import router  # noqa: F401

BODIES = [b"%d" % number for number in range(200)]
WHY = "x" * 60_000


def why(transfer):
    return read_sections(transfer["payload"]).get(MESSAGE_ANNOTATIONS, {}).get("x-why", "")


@pytest.mark.parametrize("durable", [False, True])
def test_a_refusal_detaches_the_link_and_every_message_returns_as_failed(peer, durable):
    peer.fill("q", *BODIES, durable=durable)
    first, *_, last = peer.drain(peer.receiver("q"), len(BODIES))
    failed = make("modified", delivery_failed=True, message_annotations={"x-why": WHY})
    peer.settle(first, failed, last=last["delivery_id"])
    refusal = peer.expect("detach")
    assert condition(refusal) == "amqp:resource-limit-exceeded"
    assert "router.memory_bytes" in refusal["error"]["description"]
    again = peer.drain(peer.receiver("q", name="again"), len(BODIES))
    assert list(map(body_of, again)) == BODIES
    assert {read_sections(transfer["payload"])[HEADER][4] for transfer in again} == {1}
    assert (why(again[0]), why(again[-1])) == (WHY, "")
