"""Runs all pairs of a producer and a consumer at once, and sums up their results."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Final, Protocol

from parleymq.stacks.model.errors import ParleyError

from .plan import LoadPlan, Report
from .tally import Tally

_STALL_SECONDS: Final = 30
_PACE_SECONDS: Final = 0.001
_IDLE_SECONDS: Final = 0.05
_PERCENTILES: Final = {"p50": 0.5, "p99": 0.99, "max": 1.0}


class Pair(Protocol):
    """A producer and a consumer at one queue, each on its own connection."""

    stack: str

    def begin(self, tally: Tally) -> None: ...

    def pump(self) -> None:
        """Send the messages that are due, or raise the error that occurred since the last call."""


Opener = Callable[[contextlib.AsyncExitStack, str], Awaitable[Pair]]


async def run(plan: LoadPlan, open_pair: Opener) -> Report:
    async with contextlib.AsyncExitStack() as cleanup:
        pairs = [await open_pair(cleanup, plan.queue(number)) for number in range(plan.pairs)]
        tallies = [Tally(plan) for _ in pairs]
        for pair, tally in zip(pairs, tallies, strict=True):
            pair.begin(tally)
        try:
            async with asyncio.timeout(plan.seconds + _STALL_SECONDS):
                while not all(tally.ended_ns for tally in tallies):
                    for pair in pairs:
                        pair.pump()
                    await asyncio.sleep(_PACE_SECONDS if plan.rate else _IDLE_SECONDS)
        except TimeoutError:
            missing = sum(t.sent - min(t.confirmed, t.received) for t in tallies)
            problem = f"{missing} messages were not confirmed or not received"
            raise ParleyError(f"{problem} within {_STALL_SECONDS} s of the end") from None
    return _report(plan, pairs[0].stack, tallies)


def _report(plan: LoadPlan, stack: str, tallies: list[Tally]) -> Report:
    messages = sum(tally.received for tally in tallies)
    seconds = (max(tally.ended_ns for tally in tallies) - tallies[0].began_ns) / 1e9
    samples = sorted(sample for tally in tallies for sample in tally.latencies_ns) or [0]
    return Report(
        stack=stack,
        messages=messages,
        seconds=round(seconds, 3),
        messages_per_second=round(messages / seconds),
        bytes_per_second=round(messages * plan.size / seconds),
        latency_us={
            name: samples[round(share * (len(samples) - 1))] // 1000
            for name, share in _PERCENTILES.items()
        },
    )
