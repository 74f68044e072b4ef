"""The streams of one link, in both directions."""

import itertools
from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.kit.codec import Decoded
from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.model.errors import LimitExceeded, ProtocolError

from .inflow import Inflow, Sink
from .outflow import Outflow

MAX_STREAMS: Final = 65536


class Streams:
    def __init__(self, link: FramedEndpoint, sink_for: Callable[[dict[str, Any]], Sink]) -> None:
        self._link = link
        self._sink_for = sink_for
        self._numbers = itertools.count(1)
        self._outflows: dict[int, Outflow] = {}
        self._inflows: dict[int, Inflow] = {}
        self._received: dict[Inflow, None] = {}
        self._held: dict[Inflow, None] = {}

    def attach(self, outflow: Outflow) -> None:
        stream = next(self._numbers)
        self._outflows[stream] = outflow
        outflow.attach(self._link, stream)

    def end(self, outflow: Outflow) -> None:
        del self._outflows[outflow.stream]
        self._link.send("end", {"stream": outflow.stream})
        outflow.detach()

    def handle(self, frame: Decoded) -> None:
        name, fields = frame.name, frame.fields
        if name == "transfer":
            inflow = self._inflows.get(fields["stream"])
            if inflow is None:
                raise ProtocolError(f"there is no stream {fields['stream']}")
            self._received[inflow] = None
            inflow.receive(fields["ids"] if "ids" in fields else [fields["id"]], frame.messages)
        elif name == "open":
            self._open(fields)
        elif name == "end":
            self._inflows.pop(fields["stream"], None)
        elif name not in ("confirm", "hold", "resume"):
            raise ProtocolError(f"{name} is out of place")
        # The stream may have ended while the answer was on its way.
        elif outflow := self._outflows.get(fields["stream"]):
            if name == "confirm":
                outflow.confirm(fields["id"])
            elif name == "hold":
                outflow.hold(fields["id"], fields["reason"][:200] or "it is busy")
            else:
                outflow.resume()

    def settle(self) -> None:
        received, self._received = self._received, {}
        for inflow in received:
            inflow.settle()
            if inflow.held:
                self._held[inflow] = None

    def retry(self) -> None:
        """Let the held streams go on that can."""
        for inflow in list(self._held):
            inflow.retry()
        self._held = {inflow: None for inflow in self._held if inflow.held}

    def pump(self) -> None:
        """Streams take turns, so that a busy one does not keep the socket to itself."""
        for stream in list(self._outflows):
            if self._link.wire.congested:
                break
            outflow = self._outflows[stream] = self._outflows.pop(stream)
            outflow.pump()

    def close(self) -> None:
        outflows, self._outflows = self._outflows, {}
        self._inflows.clear()
        self._held.clear()
        for outflow in outflows.values():
            outflow.detach()

    def _open(self, fields: dict[str, Any]) -> None:
        stream = fields["stream"]
        if stream in self._inflows:
            self._inflows[stream].held = False
        elif len(self._inflows) >= MAX_STREAMS:
            raise LimitExceeded(f"a link is limited to {MAX_STREAMS} streams")
        else:
            self.settle()
            self._inflows[stream] = Inflow(self._link, stream, self._sink_for(fields))
