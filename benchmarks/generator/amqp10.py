"""This module has the load generator's sender and receiver for AMQP 1.0."""

import socket
import struct
import uuid
from typing import Any, Final

from parleymq.stacks.amqp10 import performatives
from parleymq.stacks.model.formats.amqp10.sections import APPLICATION_PROPERTIES, DATA, HEADER
from testbed.amqp10 import AMQP, SASL, Socket, frame, framed, section

from . import connections
from .load import BrokerPorts, Workload

_FRAME_BYTES: Final = 131072
_PAYLOAD_BYTES: Final = _FRAME_BYTES - 128
_WINDOW_FRAMES: Final = 1 << 30
_HEAD: Final = struct.Struct(">I6xB")
"""This layout reads a frame's size, and the code of its performative."""
_TRANSFER: Final = 0x14
_PERFORMATIVE_BYTES: Final = 300
# The fields of a transfer are handle, delivery-id, delivery-tag, message-format, settled and more.
# The dots stand for the id and the tag, which are written at `_STAMPS_AT` before each send.
_TRANSFER_FIELDS: Final = b"\0\x53\x14\xc0\x10\x06\x43\x70....\xa0\x04....\x43\x42%c"
_STAMPS_AT: Final = (16, 22)
_ACCEPT: Final = b"\0\x53\x15\xc0\x11\x05\x41\x70%b\x70%b\x41\0\x53\x24\x45"
_FLOW: Final = b"\0\x53\x13\xc0\x1c\x07\x70%b\x70%b\x43\x70%b\x43\x70%b\x70%b"


def _attach(
    ports: BrokerPorts, load: Workload, receives: bool, address: str
) -> tuple[Socket, Any, Any]:
    """Log in and attach one link. Return the socket, and the broker's begin and attach frames."""
    peer = Socket(*ports.port_and_tls(load))
    peer.write(SASL + frame("sasl-init", mechanism="PLAIN", initial_response=b"\0guest\0guest"))
    assert peer.read() == SASL
    peer.expect("sasl-mechanisms")
    assert peer.expect("sasl-outcome")["code"] == 0
    peer.write(AMQP + frame("open", container_id=uuid.uuid4().hex, max_frame_size=_FRAME_BYTES))
    assert peer.read() == AMQP
    peer.expect("open")
    windows = dict.fromkeys(("incoming_window", "outgoing_window"), _WINDOW_FRAMES)
    peer.send("begin", next_outgoing_id=0, **windows)
    begin = peer.expect("begin")
    ends = {side: performatives.make(side) for side in ("source", "target")}
    side = "source" if receives else "target"
    ends[side] = ends[side].replace(address=address)
    count = None if receives else 0
    link = {"name": "load", "handle": 0, "snd_settle_mode": 0, "initial_delivery_count": count}
    peer.send("attach", role=receives, **link, **ends)
    return peer, begin, peer.expect("attach")


def sender(ports: BrokerPorts, load: Workload, exchange: str, key: str) -> connections.Sender:
    address = f"/exchanges/{exchange}/{key}" if exchange else f"/queues/{key}"
    peer, _, _ = _attach(ports, load, False, address)
    while (flow := peer.expect("flow"))["handle"] is None:
        pass
    peer.input.close()
    header, body = section(HEADER, [load.persistent]), section(DATA, load.body())
    payloads = [
        header + (section(APPLICATION_PROPERTIES, table) if table else b"") + body
        for table in load.header_tables()
    ]
    return Sender(peer.socket, payloads, flow)


def receiver(ports: BrokerPorts, load: Workload, queue: str) -> connections.Receiver:
    peer, begin, attach = _attach(ports, load, True, f"/queues/{queue}")
    peer.input.close()
    counts = begin["next_outgoing_id"], attach["initial_delivery_count"]
    return Receiver(peer.socket, load, *counts)


class Sender(connections.Sender):
    def __init__(self, connected: socket.socket, payloads: list[bytes], flow: Any) -> None:
        self._starts = range(0, len(payloads[0]), _PAYLOAD_BYTES)
        super().__init__(connected, list(map(self._transfers, payloads)))
        self._frame_bytes = len(framed(_TRANSFER_FIELDS % 0)) + _PAYLOAD_BYTES
        self._on_flow(flow)

    def ready(self, first: int, count: int) -> int:
        frames, ring, stride = len(self._starts), self.ring, self.stride
        count = min(count, self._credit_to - self.sent, self._window_to // frames - self.sent)
        if count > 0:
            ids = struct.pack(f">{count}I", *range(self.sent, self.sent + count))
            end = (first + count) * stride
            for start in range(first * stride, (first + 1) * stride, self._frame_bytes):
                for at in (start + _STAMPS_AT[0], start + _STAMPS_AT[1]):
                    if count == 1:
                        ring[at : at + 4] = ids
                    else:
                        for octet in range(4):
                            ring[at + octet : end : stride] = ids[octet::4]
        return count

    def parse(self, data: memoryview) -> int:
        whole, at = bytes(data), 0
        while at + 4 <= len(whole) >= (end := at + int.from_bytes(whole[at : at + 4])):
            if end > at + 8:
                self._on_frame(performatives.decode(whole, at + 8, end)[0])
            at = end
        return len(whole) - at

    def _on_frame(self, found: Any) -> None:
        if found.name == "flow":
            self._on_flow(found)
        else:
            assert found.name == "disposition" and found["state"].name == "accepted", found
            self.confirmed += (found["last"] or found["first"]) - found["first"] + 1

    def _on_flow(self, flow: Any) -> None:
        self._window_to = flow["next_incoming_id"] + flow["incoming_window"]
        if flow["handle"] is not None:
            self._credit_to = flow["delivery_count"] + flow["link_credit"]

    def _transfers(self, payload: bytes) -> bytes:
        return b"".join(
            framed(_TRANSFER_FIELDS % (0x41 + (at == self._starts[-1])) + part)
            for at in self._starts
            for part in [payload[at : at + _PAYLOAD_BYTES]]
        )


class Receiver(connections.Receiver):
    """This receiver reads the head of each frame, and skips the rest."""

    def __init__(self, connected: socket.socket, load: Workload, frames: int, count: int) -> None:
        super().__init__(connected, load.prefetch)
        self._may_be_split = load.size + 50 * load.headers > _PAYLOAD_BYTES - 1024
        self._frames = frames
        self._first_count = count
        self._first_id: int | None = None
        self._begun = 0
        self._skip = 0
        self._ends_message = False
        self.write(self._flow())

    def parse(self, data: memoryview) -> int:
        at, end, head = self._skip, len(data), _HEAD.unpack_from
        frames = continued = 0
        decodes = self._may_be_split or self._first_id is None
        while at + _HEAD.size <= end:
            size, code = head(data, at)
            if code == _TRANSFER and not decodes:
                frames += 1
                self._ends_message = True
            elif (stop := at + min(size, _PERFORMATIVE_BYTES)) <= end:
                found = performatives.decode(bytes(data[at + 8 : stop]))[0]
                assert found.name in ("transfer", "flow"), found
                if self._first_id is None and code == _TRANSFER:
                    self._first_id = found["delivery_id"]
                self._ends_message = code == _TRANSFER and not found["more"]
                frames += code == _TRANSFER
                continued += code == _TRANSFER and not self._ends_message
            else:
                break
            at += size
        self._frames += frames
        self._begun += frames - continued
        self._skip = max(0, at - end)
        self.received = self._begun - (self._ends_message and at > end)
        return max(0, end - at)

    def acknowledgement(self, after: int) -> bytes:
        first = self._first_id or 0
        accept = _ACCEPT % (_serial(first + after), _serial(first + self.received - 1))
        return framed(accept) + self._flow()

    def _flow(self) -> bytes:
        count = self._first_count + self.received
        numbers = (self._frames, _WINDOW_FRAMES, _WINDOW_FRAMES, count, self.prefetch)
        return framed(_FLOW % tuple(map(_serial, numbers)))


def _serial(number: int) -> bytes:
    return (number & 0xFFFFFFFF).to_bytes(4)
