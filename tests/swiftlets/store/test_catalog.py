import random

from parleymq.swiftlets.store.catalog import Catalog, Extent, Extents, Segment, whole_extent


def test_extents_are_found_across_pages_as_they_come_and_go():
    chance, segment, extents, model = random.Random(0), Segment(1, b"", 1), Extents(), {}

    def put(first):
        extent = Extent(segment, first, 0)
        extent.end = first + 7
        assert extents.put(extent) is model.get(first)
        model[first] = extent

    for first in chance.sample(range(0, 50_000, 10), 5000):
        put(first)
    for _ in range(40):
        start = chance.randrange(0, 50_000, 10)
        for first in range(start, start + chance.choice([10, 15_000]), 10):
            if chance.random() < 0.001 or start % 20:
                put(first)
            elif first in model:
                extents.discard(Extent(segment, first, 0))
                assert extents.overlapping(first + 6, first + 10) == [model[first]]
                extents.discard(model.pop(first))
        low = chance.randrange(50_000)
        found = [extent.first for extent in extents.overlapping(low, low + 20_000)]
        assert found == sorted(first for first in model if low - 7 < first < low + 20_000)


def test_a_copy_that_joins_extents_of_two_pages_is_found_by_each_of_its_ids():
    catalog, old, new = Catalog(), Segment(1, b"", 2), Segment(2, b"", 2)
    for id in range(3000):
        catalog.add(old, 2**20 * id, 2**20, id, id + 1, 1)
    catalog.change_references(0, 3000, 1)
    copies = [
        whole_extent(new, first, 100, first, first + 100, 100) for first in range(0, 3000, 100)
    ]
    for copy in copies:
        catalog.replace(copy, 0, 0)
    assert [catalog.find(id) for id in range(3000)] == [copies[id // 100] for id in range(3000)]
    for id in range(3000):
        assert catalog.change_references(id, id + 1, -1) == 1
    assert old.live_bytes == new.live_bytes == 0
