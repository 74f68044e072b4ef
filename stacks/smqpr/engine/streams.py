"""The streams of one link, in both directions."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.kit.codec import Decoded
from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.model.errors import LimitExceeded, ProtocolError
from parleymq.stacks.model.message import Message

from .incoming_stream import IncomingStream, Sink
from .outgoing_stream import OutgoingStream

MAX_STREAMS: Final = 65536


class Streams:
    def __init__(self, link: FramedEndpoint, sink_for: Callable[[dict[str, Any]], Sink]) -> None:
        self._link = link
        self._sink_for = sink_for
        self._numbers = itertools.count(1)
        self._outgoing: dict[int, OutgoingStream] = {}
        self._incoming: dict[int, IncomingStream] = {}
        self._received: dict[IncomingStream, None] = {}
        self._held: dict[IncomingStream, None] = {}

    def attach(self, outgoing: OutgoingStream) -> None:
        stream = next(self._numbers)
        self._outgoing[stream] = outgoing
        outgoing.attach(self._link, stream)

    def end(self, outgoing: OutgoingStream) -> None:
        del self._outgoing[outgoing.stream]
        self._link.send("end", {"stream": outgoing.stream})
        outgoing.detach()

    def handle(self, frame: Decoded) -> None:
        name, fields = frame.name, frame.fields
        if name == "transfer":
            incoming = self._incoming.get(fields["stream"])
            if incoming is None:
                raise ProtocolError(f"there is no stream {fields['stream']}")
            ids = fields["ids"] if "ids" in fields else [fields["id"]]
            self._receive(incoming, ids, frame.messages)
        elif name == "open":
            self._open(fields)
        elif name == "end":
            self._incoming.pop(fields["stream"], None)
        elif name not in ("confirm", "hold", "resume"):
            raise ProtocolError(f"{name} is out of place")
        # The stream may have ended while the answer was on its way.
        elif outgoing := self._outgoing.get(fields["stream"]):
            if name == "confirm":
                outgoing.confirm(fields["id"])
            elif name == "hold":
                outgoing.hold(fields["id"], fields["reason"][:200] or "it is busy")
            else:
                outgoing.resume()

    def settle(self) -> None:
        received, self._received = self._received, {}
        for incoming in received:
            incoming.settle()
            if incoming.held:
                self._held[incoming] = None

    def retry(self) -> None:
        """Resume each held stream whose obstacle is gone."""
        for incoming in list(self._held):
            incoming.retry()
        self._held = {incoming: None for incoming in self._held if incoming.held}

    def pump(self) -> None:
        """Streams take turns, so that a busy one does not keep the socket to itself."""
        for stream in list(self._outgoing):
            if self._link.wire.congested:
                break
            outgoing = self._outgoing[stream] = self._outgoing.pop(stream)
            outgoing.pump()

    def close(self) -> None:
        streams, self._outgoing = self._outgoing, {}
        self._incoming.clear()
        self._held.clear()
        for outgoing in streams.values():
            outgoing.detach()

    def _receive(self, incoming: IncomingStream, ids: list[Any], messages: list[Message]) -> None:
        self._received[incoming] = None
        incoming.receive(ids, messages, functools.partial(self._receive_rest, incoming))

    def _receive_rest(
        self, incoming: IncomingStream, ids: list[Any], messages: list[Message]
    ) -> None:
        try:
            self._receive(incoming, ids, messages)
        finally:
            self.settle()

    def _open(self, fields: dict[str, Any]) -> None:
        stream = fields["stream"]
        if stream in self._incoming:
            self._incoming[stream].held = False
        elif len(self._incoming) >= MAX_STREAMS:
            raise LimitExceeded(f"a link is limited to {MAX_STREAMS} streams")
        else:
            self.settle()
            self._incoming[stream] = IncomingStream(self._link, stream, self._sink_for(fields))
