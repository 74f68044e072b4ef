import random

from parleymq.swiftlets.store.catalog import Extent, Extents, Segment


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
