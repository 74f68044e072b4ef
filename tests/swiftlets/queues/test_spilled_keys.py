"""Keys of duplicate detection that memory has no room for go to disk, and none is forgotten."""

import os
import random

import pytest

from parleymq.stacks.model.ports.commands import DeclareQueue
from parleymq.swiftlets.kernel.budgets import LEAST_MEMORY_BYTES
from parleymq.swiftlets.queues.storage.fingerprints import fingerprint_of
from parleymq.swiftlets.queues.storage.key_run import RunBuilder, may_have
from parleymq.swiftlets.queues.storage.owners import MESSAGE_OWNER
from tests.support.core_rig import CoreRig
from tests.swiftlets.queues.test_duplicates import saved_keys, send

SEEDS = int(os.environ.get("SOAK_KEY_SEEDS", 4))
WINDOW_MS = 20_000


def short_of_memory(rig, size=40_000):
    rig.budgets.memory.keys.cap(size)
    return rig


def declare(rig, name="q", durable=True):
    arguments = {"x-message-deduplication": True, "x-deduplication-window": WINDOW_MS}
    rig.do(rig.client.declare_queue, DeclareQueue(name=name, durable=durable, arguments=arguments))
    return rig.host.queue(name)


def send_range(rig, first, end, **options):
    for at in range(first, end, 100):
        send(rig, *range(at, at + 100), **options)


def leftovers(rig):
    stored = sum(index.ids().count for index in rig.store.queue_indexes.values())
    return rig.budgets.memory.keys.used_bytes, saved_keys(rig), rig.store.all(MESSAGE_OWNER), stored


@pytest.fixture
def rig():
    return short_of_memory(CoreRig(LEAST_MEMORY_BYTES))


@pytest.mark.parametrize("durable", [True, False])
def test_the_queue_with_the_most_keys_spills_them_and_forgets_none(rig, durable):
    busy, quiet = declare(rig, durable=durable), declare(rig, "quiet")
    send(rig, "a", queue="quiet")
    send_range(rig, 0, 4000)
    assert rig.budgets.memory.keys.used_bytes <= 40_000
    assert busy.duplicate_keys.spilled.count() > 3000
    assert quiet.duplicate_keys.spilled is None
    send_range(rig, 0, 4100)
    assert (busy.ready, busy.counters.duplicates) == (4100, 4000)
    rig.do(busy.purge), rig.do(quiet.purge)
    rig.settle(WINDOW_MS)
    assert leftovers(rig) == (0, [], {}, 0)


def test_keys_whose_filters_do_not_fit_are_read_from_disk(rig):
    queue = declare(short_of_memory(rig, 8000))
    send_range(rig, 0, 2000)
    assert queue.duplicate_keys.spilled.unfiltered_runs()
    send_range(rig, 0, 2100)
    assert (queue.ready, queue.counters.duplicates) == (2100, 2000)


@pytest.mark.parametrize("is_definition_lost", [False, True])
def test_spilled_keys_go_with_their_queue(rig, is_definition_lost):
    queue = declare(rig)
    send_range(rig, 0, 2000)
    assert rig.store.all(MESSAGE_OWNER)
    if is_definition_lost:
        rig.do(queue.purge)
        rig.do(rig.store.delete, "queue", "/\0q")
        rig.restart()
    else:
        rig.do(rig.host.delete_queue, queue)
    rig.settle()
    assert leftovers(rig) == (0, [], {}, 0)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_key_holds_for_its_window_and_no_longer_through_crashes(rig, seed):
    chance, names = random.Random(seed), ("q", "other")
    seen_at = {name: {} for name in names}
    for name in names:
        declare(rig, name)
    spills = 0
    for _ in range(120):
        name, now_ms = chance.choice(names), rig.clock.time_ms
        seen, queue = seen_at[name], rig.host.queue(name)
        ages = {key: now_ms - seen.get(key, 0) for key in chance.sample(range(4000), 150)}
        # A key may last up to a second longer.
        keys = [key for key, age in ages.items() if not WINDOW_MS <= age <= WINDOW_MS + 1000]
        new = [key for key in keys if ages[key] > WINDOW_MS]
        send(rig, *keys, queue=name)
        assert rig.do(queue.purge) == len(new)
        seen.update(dict.fromkeys(new, now_ms))
        spills += queue.duplicate_keys.spilled is not None
        rig.settle(chance.choice([0, 0, 100, 1500]))
        if chance.random() < 0.1:
            chance.choice([rig.start, rig.restart])()
            short_of_memory(rig, chance.choice([10_000, 40_000]))
            for each in names:
                rig.do(rig.host.queue(each).purge)
    assert spills > 50


def test_a_filter_passes_its_own_keys_and_few_others():
    prints = [fingerprint_of(b"%d" % n) for n in range(20_000)]
    builder = RunBuilder(10_000)
    builder.add(b"".join(prints[:10_000]), 1)
    bloom = builder.filter()
    assert all(may_have(bloom, each) for each in prints[:10_000])
    assert sum(may_have(bloom, each) for each in prints[10_000:]) < 30
