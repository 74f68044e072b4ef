"""STOMP's frames: a command, headers, an empty line, a body and a zero byte."""

import re
from typing import NamedTuple

from parleymq.plugin import LimitExceeded, ProtocolError
from parleymq.plugin.foreign import Parts

MAX_HEAD_BYTES = 16 * 1024
_ESCAPES = {
    "1.0": {},
    "1.1": {"\\": "\\\\", "\n": "\\n", ":": "\\c"},
    "1.2": {"\\": "\\\\", "\n": "\\n", ":": "\\c", "\r": "\\r"},
}
VERSIONS = tuple(_ESCAPES)
_HEARTBEATS = re.compile(rb"[\r\n]*")
_HEAD_END = re.compile(rb"\r?\n\r?\n")


class StompFrame(NamedTuple):
    command: str
    headers: dict[str, str]
    body: bytes = b""

    def require(self, name: str) -> str:
        if name not in self.headers:
            raise ProtocolError(f"{self.command} needs the header {name}")
        return self.headers[name]

    def number(self, name: str, default: int = 0) -> int:
        text = self.headers.get(name, str(default))
        if not re.fullmatch(r"[0-9]{1,15}", text):
            raise ProtocolError(f"{name} must be a number, not {text[:40]!r}")
        return int(text)


class Parser:
    """Takes bytes in pieces of any size, and searches each byte of a body once."""

    def __init__(self, body: Parts) -> None:
        """A body is gathered in `body`, which the router counts and may move to disk."""
        self._body = body
        self.version = VERSIONS[0]
        self.max_body_bytes = 0
        self._buffer = bytearray()
        self._head: StompFrame | None = None

    def add(self, data: bytes) -> None:
        self._buffer += data

    def next(self) -> StompFrame | None:
        head = self._head = self._head or self._read_head()
        if head is None:
            return None
        buffer, body, size = self._buffer, self._body, head.number("content-length")
        end = buffer.find(0, max(size - body.size, 0))
        taken = len(buffer) if end < 0 else end
        if max(size, body.size + taken) > self.max_body_bytes:
            raise LimitExceeded(f"a body is limited to {self.max_body_bytes} bytes")
        if "content-length" in head.headers and body.size + taken > size:
            raise ProtocolError("the body is longer than its content-length")
        body.add(bytes(buffer[:taken]), 0, taken)
        del buffer[:taken]
        if end < 0:
            return None
        if body.file:
            # The endpoint is resumed once the body is back in memory, and then asks again.
            body.fetch()
            return None
        del buffer[0]
        self._head = None
        return head._replace(body=b"".join(body.take()))

    def _read_head(self) -> StompFrame | None:
        buffer = self._buffer
        if heartbeats := _HEARTBEATS.match(buffer):
            del buffer[: heartbeats.end()]
        found = _HEAD_END.search(buffer, 0, MAX_HEAD_BYTES)
        if found is None:
            if len(buffer) >= MAX_HEAD_BYTES:
                raise LimitExceeded(f"a frame's headers are limited to {MAX_HEAD_BYTES} bytes")
            return None
        try:
            command, *lines = re.split(r"\r?\n", buffer[: found.start()].decode())
        except UnicodeDecodeError:
            raise ProtocolError("a frame's headers must be UTF-8") from None
        del buffer[: found.end()]
        headers: dict[str, str] = {}
        for line in lines:
            name, colon, value = line.partition(":")
            if not colon:
                raise ProtocolError(f"the header {line[:40]!r} has no colon")
            headers.setdefault(self._unescape(name), self._unescape(value))
        return StompFrame(command, headers)

    def _unescape(self, text: str) -> str:
        if "\\" not in text or not _ESCAPES[self.version]:
            return text
        plain = {escaped: character for character, escaped in _ESCAPES[self.version].items()}
        try:
            return re.sub(r"\\.?", lambda escape: plain[escape[0]], text)
        except KeyError as error:
            raise ProtocolError(f"{error} is no escape of STOMP {self.version}") from None


def encode(frame: StompFrame, version: str) -> bytes:
    # What a version cannot escape would end the header or the frame, and so becomes a space.
    table = str.maketrans({"\n": " ", "\r": " ", "\0": " "} | _ESCAPES[version])
    headers = frame.headers | ({"content-length": str(len(frame.body))} if frame.body else {})
    lines = [
        f"{name.translate(table).replace(':', ' ')}:{value.translate(table)}\n"
        for name, value in headers.items()
    ]
    return f"{frame.command}\n{''.join(lines)}\n".encode() + frame.body + b"\0"
