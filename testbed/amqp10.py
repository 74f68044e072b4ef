"""This AMQP 1.0 client sends and shows single frames, to do what no library allows."""

import itertools
import socket
import struct

from parleymq.stacks.amqp10 import performatives
from parleymq.stacks.amqp10.performatives import make
from parleymq.stacks.model.formats.amqp10.sections import DATA, HEADER, read_sections
from parleymq.stacks.model.formats.amqp10.values import Described, ULong
from parleymq.stacks.model.formats.amqp10.writer import encode

AMQP, SASL = b"AMQP\0\1\0\0", b"AMQP\3\1\0\0"
ACCEPTED, RELEASED = make("accepted"), make("released")
SERIAL = 0xFFFFFFFF


def framed(body, channel=0, kind=0):
    return struct.pack(">IBBH", 8 + len(body), 2, kind, channel) + body


def frame(name, /, payload=b"", channel=0, **fields):
    return framed(performatives.encode(name, **fields) + payload, channel, name.startswith("sasl"))


def section(code, value):
    return encode(Described(ULong(code), value))


def message(body, durable=False):
    return (section(HEADER, [True]) if durable else b"") + section(DATA, body)


def body_of(transfer):
    return b"".join(read_sections(transfer["payload"])[DATA])


def condition(frame_or_outcome):
    return frame_or_outcome["error"]["condition"]


class Socket:
    def __init__(self, port, tls=None):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self.input = self.socket.makefile("rb")
        self.write = self.socket.sendall
        self.largest_frame = 0

    def drop(self):
        self.input.close()
        self.socket.close()

    def send(self, name, /, **fields):
        self.write(frame(name, **fields))

    def read(self):
        """Read a protocol header as bytes, or a frame. A transfer has its `payload` as a field.

        An empty frame is returned as "beat", and the end of the stream as None.
        """
        head = self.input.read(8)
        if not head or head.startswith(b"AMQP"):
            return head or None
        body = self.input.read(int.from_bytes(head[:4], "big") - 8)
        self.largest_frame = max(self.largest_frame, 8 + len(body))
        if not body:
            return "beat"
        performative, end = performatives.decode(body)
        return (
            performative.replace(payload=body[end:])
            if performative.name == "transfer"
            else performative
        )

    def expect(self, name):
        """Read a frame, which must have this name. Heartbeats and unwanted flows are skipped."""
        while (found := self.read()) == "beat" or (found and found.name == "flow" != name):
            pass
        assert found is not None and found.name == name, found
        return found


class Peer(Socket):
    """A peer is a connection with one session, on channel 0.

    It is logged in as guest, unless `login` gives a user and a password.
    """

    def __init__(self, port, window=1 << 20, first_id=0, login=None, tls=None, **opening):
        super().__init__(port, tls)
        self.window = window
        self.frames_read = 0
        self.received = {}
        self._ids = itertools.count(first_id)
        self._handles = itertools.count()
        if login:
            self._log_in(*login)
        self.write(AMQP + frame("open", **{"container_id": "peer"} | opening))
        self.send("begin", next_outgoing_id=first_id, incoming_window=window, outgoing_window=1)
        assert self.read() == AMQP
        self.opened = self.expect("open")
        self.expect("begin")
        self.expect("flow")

    def _log_in(self, user, password):
        response = f"\0{user}\0{password}".encode()
        self.write(SASL + frame("sasl-init", mechanism="PLAIN", initial_response=response))
        assert self.read() == SASL
        self.expect("sasl-mechanisms")
        assert self.expect("sasl-outcome")["code"] == 0

    def read(self):
        found = super().read()
        if getattr(found, "name", "") == "transfer":
            self.frames_read += 1
            self.received[found["handle"]] += not found["more"]
        return found

    def attach(self, receives, address, terminus=None, **fields):
        """Attach a link and return the answer. `terminus` has more fields for the router's end."""
        side = "source" if receives else "target"
        handle = next(self._handles)
        self.received[handle] = 0
        given = {"name": "link", side: make(side, address=address, **terminus or {})} | fields
        self.send("attach", handle=handle, role=receives, initial_delivery_count=0, **given)
        return self.expect("attach")

    def sender(self, address, terminus=None, **fields):
        answer = self.attach(False, address, terminus, **fields)
        assert answer["target"] is not None, self.expect("detach")
        self.expect("flow")
        return answer["handle"]

    def receiver(self, address, credit=0, terminus=None, **fields):
        answer = self.attach(True, address, terminus, **fields)
        assert answer["source"] is not None, self.expect("detach")
        if credit:
            self.flow(answer["handle"], credit)
        return answer["handle"]

    def flow(self, handle=None, credit=None, **fields):
        session = {"next_incoming_id": self.frames_read, "incoming_window": self.window}
        link = {
            "handle": handle,
            "delivery_count": self.received.get(handle),
            "link_credit": credit,
        }
        self.send("flow", next_outgoing_id=0, outgoing_window=1, **session | link | fields)

    def transfer_frame(self, handle, payload, **fields):
        self.last_id = next(self._ids) & SERIAL
        given = {"delivery_id": self.last_id, "delivery_tag": b"%d" % self.last_id} | fields
        return frame("transfer", handle=handle, payload=payload, **given)

    def transfer(self, handle, payload, **fields):
        self.write(self.transfer_frame(handle, payload, **fields))
        return self.last_id

    def publish(self, handle, payload, **fields):
        """Send a transfer, and return the delivery state that the router answers with."""
        number = self.transfer(handle, payload, **fields)
        answer = self.expect("disposition")
        assert answer["first"] == number
        return answer["state"]

    def fill(self, address, *bodies, durable=False):
        handle = self.sender(address, name="filler")
        for body in bodies:
            assert self.publish(handle, message(body, durable)) == ACCEPTED
        self.detach(handle)

    def settle(self, transfer, state=ACCEPTED, settled=True, **fields):
        first = transfer["delivery_id"]
        self.send("disposition", role=True, first=first, settled=settled, state=state, **fields)

    def drain(self, handle, credit=1000):
        """Grant credit with `drain` set, and return the transfers that come until it is used up."""
        self.flow(handle, credit, drain=True)
        transfers = []
        while (found := self.read()).name == "transfer" or not found.fields.get("drain"):
            assert found.name in ("transfer", "flow"), found
            transfers += [found] * (found.name == "transfer")
        self.received[handle] = found["delivery_count"]
        return transfers

    def bodies(self, address):
        """Consume every message that a queue has ready, and return their bodies."""
        handle = self.receiver(address, name="emptier", snd_settle_mode=1)
        found = list(map(body_of, self.drain(handle, 100_000)))
        self.detach(handle)
        return found

    def sync(self):
        """Wait until the router has read all that was sent. Only flows may arrive meanwhile."""
        self.flow(echo=True)
        while self.expect("flow")["handle"] is not None:
            pass

    def detach(self, handle, closed=True):
        self.send("detach", handle=handle, closed=closed)
        return self.expect("detach")
