"""A client that sends exactly what a test tells it to, good or bad."""

import socket

from parleymq.negotiation import Answer, offer
from parleymq.stacks.kit.codec import Codec
from parleymq.stacks.model.buffers import Outbox
from parleymq.stacks.model.message import NATIVE, NOWHERE, Message
from tests.support.stacks import CLIENT_STACKS


class RawClient:
    def __init__(self, port, stack=CLIENT_STACKS[-1], now_ms=0):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.stack = stack
        self.codec = Codec(stack.table)
        self.now_ms = now_ms
        self.frames = []
        """Each frame so far: ">" if it was sent or "<" if read, its name and its bytes."""
        self._input = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._input.close()
        self.socket.close()

    def write(self, data):
        self.socket.sendall(data)

    def finish_writing(self):
        self.socket.shutdown(socket.SHUT_WR)

    def read_answer(self):
        prefix = self._input.read(12)
        return Answer.decode(prefix + self._input.read(int.from_bytes(prefix[8:])))[0]

    def read_to_end(self):
        return self._input.read()

    def greet(self):
        self.write(offer(self.stack.family, [self.stack]).encode())
        assert self.read_answer().version == self.stack.version
        return self

    def log_in(self, user="guest", password="guest", **fields):
        response = f"\0{user}\0{password}".encode()
        self.greet().send("connect", vhost="/", mechanism="PLAIN", response=response, **fields)
        return self.expect("connected")

    def send(self, name, /, messages=(), **fields):
        out = Outbox()
        batch = self.codec.batch(name) if messages else None
        for message in messages:
            batch.add(message, self.now_ms)
        self.codec.encode(out, name, fields, batch)
        data = b"".join(out.take())
        self.frames.append((">", name, data))
        self.write(data)

    def receive(self):
        length = self._input.read(4)
        assert length, "the router has closed the connection"
        data = length + self._input.read(int.from_bytes(length))
        frame = self.codec.decode(data, 4, len(data), self.now_ms)
        self.frames.append(("<", frame.name, data))
        return frame

    def expect(self, name):
        frame = self.receive()
        assert frame.name == name, (frame.name, frame.fields)
        return frame

    def ask(self, name, /, **fields):
        self.send(name, id=len(self.frames), **fields)
        return self.expect("ok")


def persistent(body):
    message = Message(NATIVE, b"", body, NOWHERE)
    message.durable = True
    return message
