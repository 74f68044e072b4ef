# parleymq: compiled
"""A connection as a stack sees it, and a stack as the connection sees it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, Final

from mypy_extensions import mypyc_attr

from parleymq.stacks.model.buffers import Outbox, Reader
from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.parts import InputMemory

CLOSED_AT_ONCE: Final = 256
"""Up to this many consumers or links need no `Endpoint.closing_steps`."""
_NO_PROPERTIES: Final[Mapping[str, Any]] = MappingProxyType({})


class HeldOutput:
    """Output that cannot be sent yet. The router counts it, and may move it to disk."""

    def add(self, chunks: list[bytes | memoryview], size: int) -> None:
        raise NotImplementedError

    def take(self, most_bytes: int) -> bytes:
        """Return a copy of the next bytes. It is empty while they are read from disk."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class Wire:
    """The connection that a stack runs on. The Net Swiftlet supplies it, or a test does."""

    def __init__(self, peer: str, loopback: bool, input: InputMemory | None = None) -> None:
        self.peer = peer
        self.loopback = loopback
        self.certified_name = ""
        """The common name of a verified client certificate."""
        self.user = ""
        self.stack = ""
        self.agent = ""
        self.client_id = ""
        """The name of the peer's session, in a protocol whose clients give one."""
        self.client_properties: Mapping[str, Any] = _NO_PROPERTIES
        """What the peer has said about itself, for operators."""
        self.negotiated: dict[str, Any] = {}
        """The login's `mechanism`, and `heartbeat_ms`, `frame_max` and `channel_max` if known."""
        self.resume_id = ""
        """A connection ends an earlier one of the same user and vhost that has the same id."""
        self.offered: tuple[int, ...] = ()
        """The versions that the peer has, from its hello or its answer."""
        # Compiled, a subclass's __init__ that replaced this object would leak it.
        self.input = InputMemory() if input is None else input
        self.out = Outbox()
        self.congested = False
        """Set while no more messages should be written. `Endpoint.drained` follows."""
        self.is_out_of_time = False
        """Set from when the connection's slice of time is over until its next one begins."""
        self._deliveries = 0

    def count_delivery(self) -> int:
        """Returns a rising number, so that the consumer served longest ago can be woken first."""
        self._deliveries += 1
        return self._deliveries

    def now_ms(self) -> int:
        """The wall clock, for times that go into a message."""
        raise NotImplementedError

    def monotonic_ms(self) -> int:
        """The clock for durations. A wire whose `now_ms` can be set must override this."""
        return self.now_ms()

    def call_later(self, delay_ms: int, callback: Callable[[], None]) -> Callable[[], None]:
        """Schedule a call, and return a function that cancels it. It runs even after a close."""
        raise NotImplementedError

    def wrote(self) -> None:
        """Send what was added to `out`, at the end of this turn."""
        raise NotImplementedError

    def established(self, beat_ms: int, silence_ms: int) -> None:
        """Report that the handshake is over, and start the heartbeats.

        `Endpoint.beat` is called after `beat_ms` without output, and the connection ends after
        `silence_ms` without input. 0 turns either off.
        """
        raise NotImplementedError

    def pause(self) -> None:
        """Stop reading and parsing until `resume`."""
        raise NotImplementedError

    def resume(self) -> None:
        """End one `pause`."""
        raise NotImplementedError

    def check_time(self) -> None:
        """Call `yield_time` if the connection's slice is over. Every command of a client does."""

    def yield_time(self) -> None:
        """Suspend the endpoint after this frame, and resume it once others have had their turn."""

    def defer(self, work: Callable[[], None]) -> None:
        """Do work in the connection's next slice, before any further frame is parsed.

        Long work goes on until `is_out_of_time` and defers the rest. A close drops it.
        """
        work()

    def run_steps(self, steps: Iterator[None], then: Callable[[], None]) -> None:
        """Take the steps, in as many slices as they need, and call `then` before the next frame."""
        for _ in steps:
            self.check_time()
            if self.is_out_of_time:
                self.defer(functools.partial(self.run_steps, steps, then))
                return
        then()

    def hold_output(self, readable: Callable[[], None]) -> HeldOutput | None:
        """Return a place for output that the peer's own flow control holds back, if there is one.

        `readable` is called when a `take` that came back empty can be tried again.
        """
        return None

    def note(self, problem: str) -> None:
        """Log something that an operator may ask about, though the connection goes on."""

    def closing(self, problem: str) -> None:
        """Log the problem, and end the connection if the peer has not done so in a short while."""
        raise NotImplementedError

    def close(self, problem: str = "") -> None:
        """Send what is written and end the connection. A problem is logged."""
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class Endpoint(Reader):
    """One end of one connection in one stack. It is fed every byte after the hello."""

    def __init__(self, wire: Wire) -> None:
        super().__init__(wire.input)
        self.wire = wire

    def flush(self) -> None:
        """The turn ends, and `Wire.wrote` was called in it: write what was being gathered."""

    def drained(self) -> None:
        """The wire is no longer congested, so messages may be written again."""

    def beat(self) -> None:
        """Write a heartbeat."""

    def fell_silent(self, problem: str) -> None:
        """The peer has been silent for too long. A stack may send a closing frame, and close."""

    def blocked(self, reason: str) -> None:
        """Publishers are blocked for this reason; an empty one means that they are free again."""

    def fail(self, error: ParleyError) -> None:
        """Tell the peer why the connection ends, as far as the protocol can, and close it."""
        self.wire.close(str(error))

    def channels(self) -> list[dict[str, Any]]:
        """Describe each channel for operators.

        The keys are number, consumers, unacknowledged, prefetch, transacted and confirming.
        """
        return []

    def state_bytes(self) -> int:
        """Estimate the memory of the open channels, sessions and links. This must be quick."""
        return 0

    def closing_steps(self) -> Iterator[None]:
        """Close what would make `lost` take long, a little at each step. Turns may pass between."""
        return iter(())

    def lost(self) -> None:
        """The connection is gone. Called once, however it ended."""
