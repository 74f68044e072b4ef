from hypothesis import given, settings
from hypothesis import strategies as st

from parleymq.stacks.model import replies
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import NotFound, QueueFull
from parleymq.stacks.smqp.engine.resumable_session import Progress

OUTCOMES = st.sampled_from([None, QueueFull("full"), NotFound("gone")])
NAMES = st.text("a@.:", min_size=1, max_size=5) | st.sampled_from(["topic:a", "queue:a"])


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(OUTCOMES, st.integers(0, 6))))
def test_the_runs_hold_exactly_the_refusals_that_the_client_has_not_heard(steps):
    progress, refused, confirmed = Progress(), {}, 0
    for outcome, lag in steps:
        confirmed = max(confirmed, progress.sequence - lag)
        progress.heard(confirmed)
        progress.sequence += 1
        if outcome is not None:
            progress.refuse(outcome)
            refused[progress.sequence] = outcome.code
        runs = progress.refusals
        held = {n: code for first, last, code, _ in runs for n in range(first, last + 1)}
        assert held == {n: code for n, code in refused.items() if n > confirmed}


@settings(derandomize=True, deadline=None)
@given(NAMES, st.sampled_from([{}, {"topic": True}, {"router": "r.2"}]))
def test_a_reply_to_reads_back_as_the_destination_that_was_spelled(name, kind):
    destination = Destination(name, **kind)
    assert replies.read(replies.spell(destination)) == destination


def test_a_temporary_name_gives_its_router():
    assert replies.home_of(replies.temporary_name("eu.west-1", "0f")) == "eu.west-1"
    assert replies.home_of("orders.eu") == ""
