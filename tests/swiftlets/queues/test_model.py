"""Features in combination lose nothing and flag every repeat, through crashes and clock steps."""

import collections
import inspect

import pytest

from parleymq.swiftlets.queues.enqueue.enqueuer import Enqueuer
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.kinds.standard.eviction import Eviction
from parleymq.swiftlets.queues.kinds.standard.groups import Groups
from parleymq.swiftlets.queues.kinds.standard.queue import StandardQueue
from parleymq.swiftlets.queues.storage.clock_steps import ClockSteps
from parleymq.swiftlets.queues.storage.delivery_counts import DeliveryCounts
from parleymq.swiftlets.queues.storage.duplicate_keys import DuplicateKeys
from parleymq.swiftlets.queues.storage.retries import Retries
from parleymq.swiftlets.store.store import Store
from tests.support.core_model import History
from tests.support.seeds import seeds

BATCHES = seeds("SOAK_CORE_BATCHES", quick=2, long=25)
SEEDS_A_BATCH = 30
STEPS = 250


def play(numbers):
    counts = collections.Counter()
    for seed in numbers:
        try:
            counts += History(seed).run(STEPS)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    return counts


@pytest.mark.parametrize("batch", BATCHES)
def test_every_confirmed_message_is_accounted_for(batch, caplog):
    counts = play(range(batch * SEEDS_A_BATCH, (batch + 1) * SEEDS_A_BATCH))
    assert not [record for record in caplog.records if record.exc_info]
    happened = {"consumed", "dropped", "refused", "repeats", "dead letters", "transactions"}
    happened |= {"retries", "behind a group", "duplicates", "resent after a loss"}
    assert happened | {"crashes", "clock steps", "packed"} <= counts.keys()


def do_nothing(*arguments):
    return None


def check_without_selectors(
    enqueuer, queues, message, publisher=None, tally=None, check=Enqueuer.full_queue
):
    full = next((queue for queue in queues if queue.refuses(1, len(message.body))), None)
    return full or check(enqueuer, queues, message, publisher, tally)


def change_without_saving(host, queue, metadata):
    queue.set_metadata(metadata)


def retries_in_memory(retries, resources, ready, number, durable, begin=Retries.__init__):
    begin(retries, resources, ready, number, False)


FAULTS = {
    "a move is delivered before it is written": (
        [(Store, "before_delivery", do_nothing)],
        "is not flagged",
    ),
    "a transaction is delivered before its sync": (
        [(StandardQueue, "hide_from", do_nothing), (StandardQueue, "reveal", do_nothing)],
        "was not committed",
    ),
    "times follow the wall clock": (
        [(ClockSteps, "adjust", do_nothing)],
        "died without a cause|came early|lost in",
    ),
    "delayed messages do not count": (
        [(StandardQueue, "lacks_room", lambda queue, *more: queue._is_over(*more))],
        "past its limit",
    ),
    "a transaction is checked without selectors": (
        [(Enqueuer, "full_queue", check_without_selectors)],
        "no full queue explains",
    ),
    "a changed subscription is not saved": (
        [(VirtualHost, "change_metadata", change_without_saving)],
        "changed",
    ),
    "a requeued message overfills its queue": ([(Eviction, "make_room", do_nothing)], "too long"),
    "delivery counts are not saved": ([(DeliveryCounts, "note", do_nothing)], "is not flagged"),
    "retries are not saved": ([(Retries, "__init__", retries_in_memory)], "retried early"),
    "a start frees the group of a retry": ([(Groups, "hold_for_retry", do_nothing)], "a later one"),
    "a start forgets the keys": ([(DuplicateKeys, "recover", do_nothing)], "for a duplicate"),
}


@pytest.mark.skipif(
    not inspect.isfunction(StandardQueue.put), reason="compiled code cannot be patched"
)
@pytest.mark.parametrize("fault", FAULTS)
def test_the_histories_find_a_fault(fault, monkeypatch):
    patches, finding = FAULTS[fault]
    for patch in patches:
        monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError, match=finding):
        play(range(300))
