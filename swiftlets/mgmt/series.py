"""The depth and rates of one queue, or of a whole router, over time and in a fixed size."""

from array import array
from collections.abc import Sequence
from typing import Final

FIELDS: Final = ("ready", "unacknowledged", "in_per_second", "out_per_second")
FINE_POINTS: Final = 360
COARSE_POINTS: Final = 288
SAMPLES_PER_COARSE_POINT: Final = 30

_WIDTH: Final = len(FIELDS)


class Series:
    """A coarse point has the greatest depths of its samples, so no peak is lost, and mean rates.

    Every series begins a coarse point at the same samples, so they all share their times.
    """

    def __init__(self, point: Sequence[float], flat_samples: int, samples: int) -> None:
        """Begin with the point that has held for the last `flat_samples` of all `samples`."""
        flat, partial = array("f", point), samples % SAMPLES_PER_COARSE_POINT
        whole = max(0, flat_samples - partial) // SAMPLES_PER_COARSE_POINT
        self._fine = flat * min(flat_samples, FINE_POINTS)
        self._coarse = flat * min(whole, COARSE_POINTS)

    def add(self, point: Sequence[float], samples: int) -> None:
        """Add the latest of all `samples`."""
        _append(self._fine, point, FINE_POINTS)
        if not samples % SAMPLES_PER_COARSE_POINT:
            latest = self._fine[-_WIDTH * SAMPLES_PER_COARSE_POINT :]
            ready, unacknowledged, *rates = (latest[at::_WIDTH] for at in range(_WIDTH))
            means = [sum(each) / len(each) for each in rates]
            _append(self._coarse, [max(ready), max(unacknowledged), *means], COARSE_POINTS)

    def points(self, is_coarse: bool) -> list[Sequence[float]]:
        """Return the points, the oldest first."""
        values = self._coarse if is_coarse else self._fine
        return [values[at : at + _WIDTH] for at in range(0, len(values), _WIDTH)]


def _append(values: "array[float]", point: Sequence[float], most: int) -> None:
    del values[: max(0, len(values) - _WIDTH * (most - 1))]
    values.extend(point)
