"""This module draws random loads. Sizes and counts are uniform on a logarithmic scale."""

import math
import random
from typing import Final

import attrs

from .load import Workload

_LARGEST_BYTES: Final = 16_000_000
_IN_FLIGHT_BYTES: Final = 64 * 2**20
"""A load has at most this much in flight, so that neither broker reaches its memory alarm."""
_BACKLOG_BYTES: Final = 400 * 2**20


class LoadPicker(random.Random):
    def magnitude(self, least: int, most: int) -> int:
        return round(math.exp(self.uniform(math.log(least), math.log(max(least, most)))))

    def chance(self, share: float) -> bool:
        return self.random() < share

    def pair(self, ends: list[str], largest_bytes: int = _LARGEST_BYTES) -> Workload:
        """Draw a load of one publisher and one consumer, each of a kind that is in `ends`."""
        size = 0 if self.chance(0.08) else self.magnitude(8, largest_bytes)
        most = min(1000, _most_in_flight(size))
        return Workload(
            publisher=self.choice(ends),
            consumer=self.choice(ends),
            size=size,
            headers=self.magnitude(1, 200) if self.chance(0.4) else 0,
            window=self.magnitude(1, most),
            prefetch=self.magnitude(1, most),
            persistent=self.chance(0.35),
            tls=self.chance(0.2),
        )

    def shaped(self, load: Workload) -> Workload:
        """Return the load as it is, or with many pairs, a fan-out or a backlog, at random."""
        most = _most_in_flight(load.size) // max(load.window, load.prefetch)
        depth = _BACKLOG_BYTES // (load.size + 40 * load.headers + 2000)
        shapes = [
            {},
            {"pairs": self.magnitude(1, min(500, most))},
            {"copies": self.magnitude(1, min(1000, most, 50_000 // load.window))},
            {"backlog": min(depth, 4000 * min(load.window, load.prefetch))},
        ]
        return attrs.evolve(load, **self.choices(shapes, (3, 3, 2, 2))[0])


def _most_in_flight(size: int) -> int:
    return _IN_FLIGHT_BYTES // (size + 100)
