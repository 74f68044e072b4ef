import random

import pytest

from parleymq.stacks.model.packed_map import NO_KEY, PackedMap, PageCache
from parleymq.swiftlets.kernel.budgets import MemoryBudget


@pytest.fixture
def account():
    return MemoryBudget(2**30).deliveries


def keys_of(packed):
    key = NO_KEY
    while (key := packed.next_from(key + 1)) != NO_KEY:
        yield key


@pytest.mark.parametrize("row_bytes", [0, 5])
def test_maps_that_share_a_cache_behave_as_sorted_dicts(account, row_bytes):
    chance, cache = random.Random(row_bytes), PageCache(account)
    pairs = [(PackedMap(cache, row_bytes), {}) for _ in range(70)]
    for packed, model in pairs:
        keys = chance.sample(range(2000), 700)
        for key in chance.choice([keys, sorted(keys)]):
            model[key] = chance.randbytes(row_bytes)
            packed.put(key, model[key])
    for _ in range(3000):
        (packed, model), key = chance.choice(pairs), chance.randrange(2100)
        assert packed.get(key) == model.get(key)
        assert packed.next_from(key) == min((k for k in model if k >= key), default=NO_KEY)
        action = chance.choices(["put", "pop", "range"], [10, 10, 1])[0]
        if action == "put":
            model[key] = chance.randbytes(row_bytes)
            packed.put(key, model[key])
        elif action == "pop":
            assert packed.pop(key) == model.pop(key, None)
        else:
            last = key + chance.choice([0, 5, 900])
            packed.remove_range(key, last)
            for gone in range(key, last + 1):
                model.pop(gone, None)
        assert packed.count == len(model)
    assert cache.opened > 100
    for packed, model in pairs:
        assert [(key, packed.get(key)) for key in keys_of(packed)] == sorted(model.items())
        packed.clear()
    assert account.used_bytes == 0


def test_saved_pages_give_the_same_map(account):
    cache = PageCache(account)
    packed, restored = PackedMap(cache, 2), PackedMap(cache, 2)
    for key in random.Random(1).sample(range(2**40, 2**40 + 5000), 2000):
        packed.put(key, (key % 999).to_bytes(2))
    for page in sorted(packed.pages, key=lambda page: page.number):
        restored.restore(page.number, cache.pack(page))
    assert list(keys_of(restored)) == list(keys_of(packed))
    assert all(restored.get(key) == (key % 999).to_bytes(2) for key in keys_of(packed))
