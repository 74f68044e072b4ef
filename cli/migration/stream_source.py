"""Reads RabbitMQ's streams over the stream protocol, which alone tells when a chunk was written."""

import contextlib
import socket
import time
import zlib
from collections.abc import Generator, Iterator
from typing import Any, Final

from parleymq.stacks.kit.urls import Url, host_and_port
from parleymq.stacks.model.errors import (
    AccessRefused,
    ConnectionLost,
    NotFound,
    ParleyError,
    PreconditionFailed,
    ProtocolError,
)
from parleymq.stacks.model.ports.streams import OFFSET, Chunk
from parleymq.stacks.stream.engine.codec import decode, encode
from parleymq.stacks.stream.engine.codes import Code

_TIMEOUT_SECONDS: Final = 60
_POLL_SECONDS: Final = 0.005
_CREDIT: Final = 1000
_MAX_FRAME_BYTES: Final = 2**30
_ERRORS: Final[dict[int, tuple[type[ParleyError], str]]] = {
    Code.STREAM_DOES_NOT_EXIST: (NotFound, "the stream does not exist"),
    Code.STREAM_NOT_AVAILABLE: (ConnectionLost, "this node has no running replica of the stream"),
    Code.ACCESS_REFUSED: (AccessRefused, "the user may not read the stream"),
    Code.AUTHENTICATION_FAILURE: (AccessRefused, "the login failed"),
}


class StreamSource:
    """It connects when it is used, and again after a failure."""

    def __init__(self, url: Url, port: int | None) -> None:
        self._url = url
        self._address = url.hosts[0][0], port or (5551 if url.tls else 5552)
        self._socket: socket.socket | None = None
        self._server: dict[str, str] = {}

    def origin(self) -> str:
        """Name the cluster and the virtual host, whichever node is asked."""
        with self._connected():
            return f"{self._server.get('cluster_name', '')} {self._url.vhost}"

    def last_chunk(self, stream: str) -> int:
        """Return the last committed chunk's offset, or -1. That chunk may hold no messages."""
        with self._connected():
            return _committed(self._call("stream_stats", stream=stream))

    def chunks(self, stream: str, offset: int) -> Generator[Chunk]:
        """Yield chunks until there is no more. The first may begin before the offset."""
        with self._connected():
            self._call("subscribe", stream=stream, start=(OFFSET, offset), credit=_CREDIT)
            # RabbitMQ's last offsets may be its own records, which it never delivers. It sends
            # all that it has credit for before it answers a request, so silence means the end.
            is_rabbitmq = "parleymq_version" not in self._server
            while True:
                self._send("stream_stats", stream=stream)
                count = 0
                while (frame := self._read())[0] != "stream_stats_response":
                    if frame[0] == "deliver":
                        chunk = _chunk_of(frame[1])
                        count, offset = count + 1, chunk.first + chunk.records
                        yield chunk
                last = _committed(_checked(*frame))
                if count:
                    self._send("credit", credit=count)
                elif is_rabbitmq or last < offset:
                    break
                else:
                    time.sleep(_POLL_SECONDS)
            self._call("unsubscribe")

    def close(self) -> None:
        if self._socket is not None:
            self._file.close()
            self._socket.close()
            self._socket = None

    @contextlib.contextmanager
    def _connected(self) -> Iterator[None]:
        """Whatever is cut short leaves frames on their way, so it ends the connection."""
        try:
            if self._socket is None:
                self._open()
            yield
        except BaseException as error:
            self.close()
            if not isinstance(error, OSError):
                raise
            raise ConnectionLost(
                f"cannot read RabbitMQ's streams at {host_and_port(self._address)}: {error};"
                " give their port with --stream-port, or leave them out with --match"
            ) from error

    def _open(self) -> None:
        url, plain = self._url, socket.create_connection(self._address, _TIMEOUT_SECONDS)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        tls = url.tls_context()
        self._socket = tls.wrap_socket(plain, server_hostname=self._address[0]) if tls else plain
        self._file = self._socket.makefile("rb")
        agent = {"product": "parleymq migrate"}
        self._server = self._call("peer_properties", properties=agent)["properties"]
        self._call("sasl_handshake")
        login = f"\0{url.user}\0{url.password}".encode()
        self._call("sasl_authenticate", mechanism="PLAIN", response=login)
        self._send("tune_response", frame_max=self._expect("tune")["frame_max"], heartbeat=0)
        self._call("open", vhost=url.vhost)

    def _call(self, command: str, /, **fields: Any) -> dict[str, Any]:
        self._send(command, **fields)
        return _checked(f"{command}_response", self._expect(f"{command}_response"))

    def _send(self, command: str, /, **fields: Any) -> None:
        assert self._socket is not None
        self._socket.sendall(encode(command, fields))

    def _expect(self, name: str) -> dict[str, Any]:
        while (frame := self._read())[0] != name:
            pass
        return frame[1]

    def _read(self) -> tuple[str, dict[str, Any]]:
        head = self._file.read(4)
        if (size := int.from_bytes(head)) > _MAX_FRAME_BYTES:
            raise ConnectionError("it does not speak the stream protocol")
        frame = head + self._file.read(size)
        if len(frame) < 4 + size:
            raise ConnectionError("it closed the connection")
        command, fields = decode(frame)
        if command.name in ("close", "metadata_update"):
            raise ConnectionError(fields.get("reason") or "a stream has moved or is gone")
        return command.name, fields


def _checked(name: str, answer: dict[str, Any]) -> dict[str, Any]:
    if answer["code"] != Code.OK:
        kind, problem = _ERRORS.get(answer["code"], (PreconditionFailed, f"code {answer['code']}"))
        raise kind(f"RabbitMQ refuses {name.removesuffix('_response')}: {problem}")
    return answer


def _committed(answer: dict[str, Any]) -> int:
    return int(dict(answer["stats"])["committed_chunk_id"])


def _chunk_of(deliver: dict[str, Any]) -> Chunk:
    first, data = deliver["offset"], deliver["data"][: deliver["size"]]
    if zlib.crc32(data) != deliver["crc"]:
        raise ProtocolError(f"RabbitMQ's chunk at offset {first} fails its checksum")
    return Chunk(first, deliver["records"], deliver["entries"], deliver["timestamp"], data)
