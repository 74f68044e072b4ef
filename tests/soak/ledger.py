"""The record of every message of a soak: where it was due, and what became of it."""

import collections
import random
import threading

_FILLER = random.Random(0).randbytes(2 << 20)
_SIZES = {0: 300, 100: 500, 2_000: 170, 20_000: 25, 150_000: 4.5, 1_100_000: 0.5}
"""Bytes of filler, and how many in a thousand have that many."""
_SIZE_BY_NUMBER = random.Random(0).choices(list(_SIZES), list(_SIZES.values()), k=10_007)


def body_of(number):
    start = number % 100_003
    return number.to_bytes(8) + _FILLER[start : start + _SIZE_BY_NUMBER[number % 10_007]]


class Ledger:
    """A sink is a place where messages end: a queue, a selector's share of one, a subscription."""

    def __init__(self):
        self.counts = collections.Counter()
        self._lock = threading.Lock()
        self._due = []
        self._missing = collections.defaultdict(set)
        self._arrived = collections.defaultdict(set)
        self._arrived_as_new = collections.defaultdict(set)
        self._faults = collections.Counter()

    def issue(self, sinks_of):
        """The number of a new message, which may reach `sinks_of(number)` and nothing else."""
        with self._lock:
            number = len(self._due)
            self._due.append(sinks_of(number))
            self.counts["sent"] += 1
            return number

    def confirm(self, numbers):
        with self._lock:
            for number in numbers:
                self.counts["confirmed"] += 1
                for sink in self._due[number]:
                    if number not in self._arrived[sink]:
                        self._missing[sink].add(number)

    def receive(self, sink, body, redelivered):
        number = int.from_bytes(body[:8])
        with self._lock:
            self.counts["received"] += 1
            self.counts["received again"] += number in self._arrived[sink]
            is_unflagged = not redelivered and number in self._arrived_as_new[sink]
            if number >= len(self._due) or body != body_of(number):
                self._faults[f"{sink} got a damaged body"] += 1
            elif sink not in self._due[number]:
                self._faults[f"{sink} got a message that was not for it"] += 1
            elif is_unflagged:
                self._faults[f"{sink} got a message twice, and neither was flagged"] += 1
            self._arrived[sink].add(number)
            self._missing[sink].discard(number)
            if not redelivered:
                self._arrived_as_new[sink].add(number)

    def count(self, event):
        with self._lock:
            self.counts[event] += 1

    def fault(self, text):
        with self._lock:
            self._faults[text] += 1

    def outstanding(self):
        with self._lock:
            return sum(map(len, self._missing.values()))

    def problems(self):
        with self._lock:
            return [f"{text} ({count} times)" for text, count in self._faults.items()] + [
                f"{sink} never got {len(numbers)} confirmed messages, from number {min(numbers)} on"
                for sink, numbers in self._missing.items()
                if numbers
            ]
