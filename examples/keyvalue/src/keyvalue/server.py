"""The service, with a thread for each connection."""

import contextlib
import socket
import socketserver
import threading
from typing import Any, Self

from parleymq.negotiation import ConversionError, Hello, HelloError, answer
from parleymq.plugin import (
    AccessRefused,
    Decoded,
    FramedEndpoint,
    NotFound,
    ParleyError,
    TableStack,
    Unsupported,
)

from .model import FAMILY, Entry
from .wire import MAX_FRAME_BYTES, SocketWire, installed


class Server(socketserver.ThreadingTCPServer):
    """Serves on a background thread for the length of a `with` block."""

    daemon_threads = True

    def __init__(self, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.port = self.server_address[1]
        self.registry = installed()
        self.entries: dict[str, Entry] = {}
        self.lock = threading.Lock()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(socketserver.BaseRequestHandler):
    request: socket.socket
    server: Server

    def handle(self) -> None:
        wire = SocketWire(self.request)
        # Every connection ends in one of these, and nothing is left to clean up.
        with contextlib.suppress(ConnectionError, HelloError):
            hello, rest = wire.read_handshake(Hello.decode)
            reply, stack = answer(hello, self.server.registry.stacks(hello.family, TableStack))
            wire.socket.sendall(reply.encode())
            if stack is not None:
                end = _ServerEnd(wire, stack, self.server)
                end.feed(rest)
                while True:
                    end.feed(wire.read())


class _ServerEnd(FramedEndpoint):
    def __init__(self, wire: SocketWire, stack: TableStack, server: Server) -> None:
        super().__init__(wire, stack, False)
        self.max_frame_bytes = MAX_FRAME_BYTES
        self._server = server
        self._converter = server.registry.converter(FAMILY, stack.version)

    def handle(self, frame: Decoded) -> None:
        try:
            with self._server.lock:
                entry = self._apply(frame.name, frame.fields)
        except (ParleyError, ConversionError) as error:
            code = error.code if isinstance(error, ParleyError) else Unsupported.code
            self.send("error", {"code": code, "reason": str(error)})
        else:
            self.send("ok", {"entry": entry})

    def _apply(self, name: str, fields: dict[str, Any]) -> Any:
        entries, key = self._server.entries, fields["key"]
        if name != "put" and key not in entries:
            raise NotFound(f"no key {key!r}")
        if name == "get":
            return self._converter.encode(entries[key])
        if key in entries and entries[key].read_only:
            raise AccessRefused(f"{key!r} is read-only")
        if name == "put":
            entries[key] = self._converter.decode(fields["entry"])
        else:
            del entries[key]
        return None
