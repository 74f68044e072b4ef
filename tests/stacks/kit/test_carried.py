import pytest

from parleymq.negotiation import Answer, VersionRefused
from parleymq.stacks.kit import carried
from parleymq.stacks.kit.table import TEXT, Layout, Table, TableStack, down, up
from parleymq.stacks.model.errors import ProtocolError

FRAMES = (up(1, "ask", text=TEXT), down(2, "say", text=TEXT))
OLD = TableStack(family="echo", version=1, table=Table(layout=Layout.NAMED, frames=FRAMES))
NEW = TableStack(family="echo", version=2, table=Table(layout=Layout.POSITIONAL, frames=FRAMES))


def greeted(offered, served):
    caller = carried.CarriedClient("echo", offered)
    caller.accept(carried.receive("echo", served, caller.hello()))
    return caller


@pytest.mark.parametrize(
    ("offered", "served", "chosen"),
    [([OLD, NEW], [OLD, NEW], NEW), ([OLD], [OLD, NEW], OLD), ([OLD, NEW], [OLD], OLD)],
)
def test_frames_travel_in_the_highest_common_version(offered, served, chosen):
    caller = greeted(offered, served)
    request = carried.receive("echo", served, caller.pack("ask", {"text": "hi"}))
    assert request == carried.CarriedRequest(chosen, "ask", {"text": "hi"})
    assert caller.unpack(carried.pack(chosen, "say", {"text": "ho"})).fields == {"text": "ho"}


def test_no_common_version_lists_what_is_served():
    with pytest.raises(VersionRefused, match="serves 1"):
        greeted([NEW], [OLD])


def test_a_caller_says_hello_again_after_the_other_side_is_downgraded():
    caller = greeted([OLD, NEW], [OLD, NEW])
    with pytest.raises(VersionRefused):
        caller.unpack(carried.receive("echo", [OLD], caller.pack("ask", {})))
    assert caller.stack is None
    assert caller.accept(carried.receive("echo", [OLD], caller.hello())) is OLD


def test_every_cut_body_is_refused():
    caller = greeted([NEW], [NEW])
    for body in (caller.hello(), caller.pack("ask", {"text": "hi"})):
        for size in range(len(body)):
            refusal, _ = Answer.decode(carried.receive("echo", [NEW], body[:size]))
            assert refusal.version == 0


def test_a_frame_in_the_wrong_direction_is_refused_with_the_reason():
    caller = greeted([NEW], [NEW])
    with pytest.raises(ProtocolError, match="say goes in the other direction"):
        caller.unpack(carried.receive("echo", [NEW], caller.pack("say", {})))
