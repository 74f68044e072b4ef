# parleymq: compiled
"""STOMP's frames: a command, headers, an empty line, a body and a zero byte."""

from __future__ import annotations

import re
from typing import Final

from parleymq.stacks.model.errors import LimitExceeded, ProtocolError
from parleymq.stacks.model.parts import Parts

from .dialect import Dialect

MAX_HEAD_BYTES: Final = 16 * 1024
HEAD_END: Final = re.compile(rb"\n\r?\n")
LINE_ENDS: Final = re.compile(rb"[\r\n]*")
NO_LENGTH: Final = -1
_ESCAPE: Final = re.compile(r"(\\.?)", re.DOTALL)
_MAX_DIGITS: Final = 18
_UNESCAPED_COMMANDS: Final = ("CONNECT", "CONNECTED")


class Frame:
    def __init__(self, command: str, headers: dict[str, str]) -> None:
        self.command: Final = command
        self.headers: Final = headers
        self.body = b""

    def require(self, name: str) -> str:
        value = self.headers.get(name)
        if value is None:
            raise ProtocolError(f"{self.command} needs the header {name}")
        return value

    def number(self, name: str, default: int, is_signed: bool = False) -> int:
        text = self.headers.get(name)
        if text is None:
            return default
        text = text.strip()
        digits = text.removeprefix("-") if is_signed else text
        if not (digits.isascii() and digits.isdecimal()) or len(digits) > _MAX_DIGITS:
            raise ProtocolError(f"{name} must be a whole number, not {text[:40]!r}")
        return int(text)

    def flag(self, name: str, default: bool) -> bool:
        text = self.headers.get(name)
        if text is None:
            return default
        word = text.strip().lower()
        if word != "true" and word != "false":
            raise ProtocolError(f"{name} must be true or false, not {text[:40]!r}")
        return word == "true"


class HeaderCodec:
    """Reads and writes the headers of one version. All connections of a version may share one."""

    def __init__(self, dialect: Dialect) -> None:
        self._trims: Final = dialect.trims_headers
        self._plain: Final = {escape: plain for plain, escape in dialect.escapes.items()}
        # What a version cannot escape would end the header or the frame, and so becomes a space.
        in_values = {"\n": " ", "\r": " ", "\0": " "} | dialect.escapes
        self._in_values: Final = str.maketrans(in_values)
        self._in_names: Final = str.maketrans({":": " "} | in_values)

    def read(self, head: bytes) -> Frame:
        """Read a command and its headers, without the empty line. The first of a name counts."""
        try:
            text = head.decode()
        except UnicodeDecodeError:
            raise ProtocolError("a frame's headers must be UTF-8") from None
        if "\r" in text:
            text = text.removesuffix("\r").replace("\r\n", "\n")
        lines = text.split("\n")
        command = lines[0]
        has_escapes = "\\" in text and len(self._plain) > 0 and command not in _UNESCAPED_COMMANDS
        headers: dict[str, str] = {}
        for index in range(1, len(lines)):
            line = lines[index]
            colon = line.find(":")
            if colon < 0:
                raise ProtocolError(f"line {index + 1} of a frame is no header, as it has no colon")
            name, value = line[:colon], line[colon + 1 :]
            if has_escapes:
                # Clients disagree on whether a STOMP frame has escapes.
                is_strict = command != "STOMP"
                name, value = self._unescape(name, is_strict), self._unescape(value, is_strict)
            if self._trims:
                name, value = name.strip(" "), value.strip(" ")
            if name not in headers:
                headers[name] = value
        return Frame(command, headers)

    def line(self, name: str, value: str) -> str:
        return f"{name.translate(self._in_names)}:{value.translate(self._in_values)}\n"

    def lines(self, headers: dict[str, str]) -> bytes:
        return "".join([self.line(name, value) for name, value in headers.items()]).encode()

    def frame(self, command: str, headers: dict[str, str], body: bytes = b"") -> bytes:
        return b"".join([command.encode(), b"\n", self.lines(headers), b"\n", body, b"\0"])

    def _unescape(self, text: str, is_strict: bool) -> str:
        pieces: list[str] = _ESCAPE.split(text)
        for index in range(1, len(pieces), 2):
            escape = pieces[index]
            if is_strict and escape not in self._plain:
                raise ProtocolError("a header has a backslash that begins no escape; double it")
            pieces[index] = self._plain.get(escape, escape)
        return "".join(pieces)


def plain_frame(command: str, headers: dict[str, str]) -> bytes:
    """Encode a frame that comes before a version is agreed on, and so has no escapes."""
    lines = "".join([f"{name}:{value}\n" for name, value in headers.items()])
    return f"{command}\n{lines}\n\0".encode()


class Parser:
    """Takes bytes in pieces of any size, and searches each byte of a body once."""

    def __init__(self, codec: HeaderCodec, body: Parts) -> None:
        """A body that spans reads is gathered in `body`, which the router may move to disk."""
        self.body: Final = body
        self.max_body_bytes = 0
        self.position = 0
        """Where the last `read` stopped."""
        self.frame: Frame | None = None
        """The frame whose body is being read."""
        self.needs_fetch = False
        """The body is whole, but on disk. Call `finish` once it has been fetched."""
        self.partial_head = b""
        self._codec: Final = codec
        self._length = NO_LENGTH

    def read(self, data: bytes, position: int) -> Frame | None:
        """Return the next frame if it is whole. Read on from `position`."""
        frame = self.frame or self._read_head(data, position)
        if frame is None:
            return None
        if self.frame is None:
            position, self.frame = self.position, frame
            self._length = frame.number("content-length", NO_LENGTH)
        gathered: int = self.body.size
        end = data.find(b"\0", position) if self._length < 0 else position + self._length - gathered
        is_whole = 0 <= end < len(data)
        end = end if is_whole else len(data)
        if max(self._length, gathered + end - position) > self.max_body_bytes:
            raise LimitExceeded(f"a body is limited to {self.max_body_bytes} bytes")
        if is_whole and data[end]:
            raise ProtocolError("the body does not end at its content-length, which counts bytes")
        self.position = end + 1 if is_whole else end
        if is_whole and not gathered:
            frame.body, self.frame = data[position:end], None
            return frame
        self.body.add(data, position, end)
        self.needs_fetch = is_whole and self.body.file != 0
        return self.finish() if is_whole and not self.needs_fetch else None

    def finish(self) -> Frame:
        frame, self.frame, self.needs_fetch = self.frame, None, False
        assert frame is not None
        frame.body = b"".join(self.body.take())
        return frame

    def _read_head(self, data: bytes, position: int) -> Frame | None:
        self.position, shift = len(data), 0
        if self.partial_head:
            shift = position - len(self.partial_head)
            data, position = self.partial_head + data[position : position + MAX_HEAD_BYTES], 0
            self.partial_head = b""
        elif data[position] == ord("\n") or data[position] == ord("\r"):
            heartbeats = LINE_ENDS.match(data, position)
            position = heartbeats.end() if heartbeats else position
        found = HEAD_END.search(data, position, position + MAX_HEAD_BYTES)
        head = data[position : position + MAX_HEAD_BYTES if found is None else found.start()]
        if head.find(b"\0") >= 0:
            raise ProtocolError("a frame ends before the empty line that must follow its headers")
        if found is not None:
            self.position = found.end() + shift
            return self._codec.read(head)
        if len(head) == MAX_HEAD_BYTES:
            raise LimitExceeded(f"a frame's headers are limited to {MAX_HEAD_BYTES} bytes")
        self.partial_head = head
        return None
