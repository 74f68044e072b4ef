"""The client. It offers every version that it has, or the one that is pinned."""

import socket
from typing import Any, Self

from parleymq.negotiation import Answer, Pins, choose, offer
from parleymq.plugin import Decoded, FramedEndpoint, TableStack, error_from

from .model import DELETE, FAMILY, Entry
from .wire import MAX_FRAME_BYTES, SocketWire, installed


class Client(FramedEndpoint):
    def __init__(self, port: int, version: int | None = None) -> None:
        registry = installed()
        self._installed = registry.stacks(FAMILY, TableStack)
        offered = Pins().offered(FAMILY, self._installed, version)
        self._wire = wire = SocketWire(socket.create_connection(("127.0.0.1", port), timeout=30))
        wire.socket.sendall(offer(FAMILY, offered).encode())
        super().__init__(wire, choose(FAMILY, offered, wire.read_handshake(Answer.decode)[0]), True)
        self.max_frame_bytes = 2 * MAX_FRAME_BYTES
        self._converter = registry.converter(FAMILY, self.stack.version)
        self._replies: list[Decoded] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._wire.socket.close()

    def put(self, key: str, entry: Entry) -> None:
        self._request("put", key=key, entry=self._converter.encode(entry))

    def get(self, key: str) -> Entry:
        entry: Entry = self._converter.decode(self._request("get", key=key))
        return entry

    def delete(self, key: str) -> None:
        self.stack.require(DELETE, self._installed)
        self._request("delete", key=key)

    def handle(self, frame: Decoded) -> None:
        self._replies.append(frame)

    def _request(self, name: str, **fields: Any) -> Any:
        self.send(name, fields)
        while not self._replies:
            self.feed(self._wire.read())
        reply = self._replies.pop()
        if reply.name == "error":
            raise error_from(reply.fields["code"], reply.fields["reason"])
        return reply.fields["entry"]
