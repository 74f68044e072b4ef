"""A client that sends exactly what a test tells it to, good or bad."""

import socket
from collections.abc import Iterable
from typing import Any, Self

from parleymq.negotiation import Answer, offer
from parleymq.negotiation.hello import MAGIC, PREFIX_BYTES
from parleymq.stacks.kit.codec import LENGTH_BYTES, Codec, Decoded
from parleymq.stacks.kit.table import TableStack
from parleymq.stacks.model.message import NATIVE, NOWHERE, Message

from ..networks import PATIENCE_SECONDS
from .samples import encode

RecordedFrame = tuple[str, str, bytes]
"""One frame: ">" if the caller sent it or else "<", its name and its bytes."""


class RawClient:
    """Speaks a native stack frame by frame on a blocking socket, and records every frame."""

    def __init__(self, port: int, stack: TableStack, now_ms: int = 0) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.stack = stack
        self.codec = Codec(stack.table)
        self.now_ms = now_ms
        self.frames: list[RecordedFrame] = []
        self._input = self.socket.makefile("rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._input.close()
        self.socket.close()

    def write(self, data: bytes) -> None:
        self.socket.sendall(data)

    def finish_writing(self) -> None:
        self.socket.shutdown(socket.SHUT_WR)

    def read_answer(self) -> Answer:
        prefix = self._input.read(PREFIX_BYTES)
        read = Answer.decode(prefix + self._input.read(int.from_bytes(prefix[len(MAGIC) :])))
        assert read is not None, "the router did not answer the hello"
        return read[0]

    def read_to_end(self) -> bytes:
        return self._input.read()

    def greet(self) -> Self:
        self.write(offer(self.stack.family, [self.stack]).encode())
        assert self.read_answer().version == self.stack.version
        return self

    def log_in(self, user: str = "guest", password: str = "guest", **fields: Any) -> Decoded:
        response = f"\0{user}\0{password}".encode()
        self.greet().send("connect", vhost="/", mechanism="PLAIN", response=response, **fields)
        return self.expect("connected")

    def send(self, name: str, /, messages: Iterable[Message] = (), **fields: Any) -> None:
        data = encode(self.codec, name, fields, list(messages), self.now_ms)
        self.frames.append((">", name, data))
        self.write(data)

    def receive(self) -> Decoded:
        length = self._input.read(LENGTH_BYTES)
        assert length, "the router has closed the connection"
        data = length + self._input.read(int.from_bytes(length))
        frame = self.codec.decode(data, LENGTH_BYTES, len(data), self.now_ms)
        self.frames.append(("<", frame.name, data))
        return frame

    def expect(self, name: str) -> Decoded:
        frame = self.receive()
        assert frame.name == name, (frame.name, frame.fields)
        return frame

    def ask(self, name: str, /, **fields: Any) -> Decoded:
        self.send(name, id=len(self.frames), **fields)
        return self.expect("ok")


def persistent(body: bytes) -> Message:
    message = Message(NATIVE, b"", body, NOWHERE)
    message.durable = True
    return message
