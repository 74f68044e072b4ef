import random
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parleymq.swiftlets.store.id_set import NONE, IdSet


def members(runs):
    return [id for first, end in runs for id in range(first, end)]


def apply(ids, model, action, first, length):
    span = range(first, first + length)
    if action == "add":
        ids.add(span.start, span.stop)
        model.update(span)
    elif action == "remove":
        assert members(ids.remove(span.start, span.stop)) == [id for id in span if id in model]
        model.difference_update(span)
    elif action == "cut":
        gone, expected = ids.cut(span.start, span.stop), [id for id in span if id in model]
        assert (members(gone.runs(0, 2**60)), gone.count) == (expected, len(expected))
        model.difference_update(span)
    elif action == "append":
        start = max(model, default=0) + 1 + first % 3
        for id in range(start, start + length):
            ids.append(id)
            model.add(id)
    else:
        assert members(ids.runs(span.start, span.stop)) == [id for id in span if id in model]
        assert ids.next_from(first) == min((id for id in model if id >= first), default=NONE)
    assert ids.count == len(model)


ACTIONS = ["add", "remove", "cut", "append", "look"]
LENGTHS = st.integers(1, 5) | st.sampled_from([1023, 1024, 1025, 2500])


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(1, 30) | LENGTHS, LENGTHS)))
def test_it_behaves_as_a_set(steps):
    ids, model = IdSet(), set()
    for step in steps:
        apply(ids, model, *step)
    assert members(ids.runs(0, 2**60)) == sorted(model)


@pytest.mark.parametrize("seed", range(3))
def test_it_behaves_as_a_set_across_many_pages(seed):
    chance = random.Random(seed)
    ids, model = IdSet(), set()
    for first in chance.sample(range(1, 9000, 3), 3000):
        apply(ids, model, "add", first, 1)
    apply(ids, model, "cut", chance.randrange(1, 2000), 5000)
    for _ in range(1000):
        length = chance.choice([1, 1, 2, 7] * 25 + [2000])
        apply(ids, model, chance.choice(ACTIONS), chance.randrange(1, 9000), length)
    assert members(ids.runs(0, 2**60)) == sorted(model)


def test_a_limit_counts_runs():
    ids = IdSet()
    for first in range(10, 100, 10):
        ids.add(first, first + 3)
    assert ids.runs(21, 1000, 2) == [(21, 23), (30, 33)]


def test_ids_of_a_long_lived_router_fit():
    ids = IdSet()
    ids.add(2**53, 2**53 + 2)
    assert ids.remove(0, 2**60) == [(2**53, 2**53 + 2)]


def test_it_behaves_as_a_set_when_most_pages_are_compressed():
    chance = random.Random(1)
    ids, model = IdSet(), set(chance.sample(range(1, 30_000), 12_000))
    for id in sorted(model):
        ids.append(id)
    copy, copied = ids.copy(100, 29_000), sorted(id for id in model if 100 <= id < 29_000)
    for _ in range(400):
        length = chance.choice([1, 1, 2, 7] * 25 + [2000])
        apply(ids, model, chance.choice(ACTIONS), chance.randrange(1, 30_000), length)
    assert members(ids.runs(0, 2**60)) == sorted(model)
    assert members(copy.runs(0, 2**60)) == copied


def test_ids_that_interleave_with_others_take_little_memory():
    ids = IdSet()
    tracemalloc.start()
    try:
        for id in range(0, 100_000, 2):
            ids.append(id)
        used_bytes = tracemalloc.get_traced_memory()[0]
        assert used_bytes / 2 < ids.memory_bytes() < 2 * used_bytes < 6 * ids.count
        assert ids.run_count() == ids.count
    finally:
        tracemalloc.stop()


def test_the_sets_of_a_fan_out_split_their_pages_at_different_ids():
    sets, splits = [IdSet() for _ in range(256)], []
    for id in range(0, 1400, 2):
        before = [ids.memory_bytes() for ids in sets]
        for ids in sets:
            ids.add(id, id + 1)
        grown = [ids.memory_bytes() - was for ids, was in zip(sets, before, strict=True)]
        splits.append(len([size for size in grown if size > 8]))
    assert sum(splits[1:]) >= 256 and max(splits[1:]) < 8
