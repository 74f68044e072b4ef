# parleymq: compiled
"""The WebSocket transport, which takes over a socket once the HTTP server has upgraded it."""

from __future__ import annotations

import codecs
from collections.abc import Callable
from typing import Final

from .connection import Connection
from .tcp import TcpTransport
from .websocket_frames import BINARY, CLOSE, NORMAL, PONG, TEXT, FrameReader, frame_header

Splitter = Callable[[bytes], list[bytes]]


class WebSocketTransport(TcpTransport):
    def __init__(self, connection: Connection, splitters: dict[str, Splitter]) -> None:
        """`splitters` has the `split_text` of each stack that has one, by the stack's name."""
        super().__init__(connection)
        self._splitters: Final = splitters
        self._reader: Final = FrameReader()
        self._split_character = b""
        self._has_sent_close = False

    def write(self, chunks: list[bytes | memoryview]) -> None:
        if self._has_sent_close:
            return
        split = self._splitters.get(self._connection.stack)
        if split is None:
            super().write([frame_header(BINARY, sum([len(each) for each in chunks])), *chunks])
            return
        frames: list[bytes | memoryview] = []
        for message in split(b"".join(chunks)):
            frames.append(self._text_if_possible(message))
        super().write(frames)

    def close(self) -> None:
        self._close_with(NORMAL, "")

    def data_received(self, data: bytes) -> None:
        reader = self._reader
        if reader.close_code:
            return
        if payload := reader.read(data):
            self._connection.received(payload)
        if self.is_closing():
            return
        # A peer that pings and does not read gets its answer once it has caught up.
        if not self._connection.unread:
            self._answer_ping()
        if reader.close_code:
            self._close_with(reader.close_code, reader.problem)
            if reader.problem:
                self._connection.close(reader.problem)
            else:
                # What the peer has sent is still handled, as after the end of a TCP stream.
                self._connection.closing("")
                self._stream.close()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._answer_ping()

    def _unread_input(self, failed: bool) -> bytes:
        return self._reader.read(super()._unread_input(failed))

    def _answer_ping(self) -> None:
        ping, self._reader.ping = self._reader.ping, None
        if ping is not None and not self._has_sent_close and not self.is_closing():
            self._stream.write(frame_header(PONG, len(ping)) + ping)

    def _close_with(self, code: int, reason: str) -> None:
        if not self._has_sent_close and not self.is_closing():
            self._has_sent_close = True
            payload = code.to_bytes(2, "big") + reason.encode()
            self._stream.write(frame_header(CLOSE, len(payload)) + payload)
            super().close()

    def _text_if_possible(self, message: bytes) -> bytes:
        """A long frame is written in pieces. Half a character waits for the next piece."""
        message, self._split_character = self._split_character + message, b""
        if not message.isascii():
            try:
                size = codecs.utf_8_decode(message, "strict", False)[1]
            except UnicodeDecodeError:
                return frame_header(BINARY, len(message)) + message
            message, self._split_character = message[:size], message[size:]
        return frame_header(TEXT, len(message)) + message
