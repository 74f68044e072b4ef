# parleymq: compiled
"""WebSocket's frames (RFC 6455, section 5), as a server reads and writes them.

Stacks find their own frames in a stream of bytes, so a message is passed on as it arrives. It is
never gathered here, and the limits and budgets of the stack apply to it as they do over TCP.
"""

from __future__ import annotations

import codecs
from typing import Final

from parleymq.stacks.model.errors import ProtocolError

CONTINUATION: Final = 0
TEXT: Final = 1
BINARY: Final = 2
CLOSE: Final = 8
PING: Final = 9
PONG: Final = 10

NORMAL: Final = 1000
PROTOCOL_ERROR: Final = 1002
INVALID_TEXT: Final = 1007

_FINAL: Final = 0x80
_MASKED: Final = 0x80
_MAX_CONTROL_BYTES: Final = 125


def frame_header(opcode: int, size: int) -> bytes:
    if size <= _MAX_CONTROL_BYTES:
        return ((_FINAL | opcode) << 8 | size).to_bytes(2, "big")
    if size < 1 << 16:
        return ((_FINAL | opcode) << 24 | 126 << 16 | size).to_bytes(4, "big")
    return ((_FINAL | opcode) << 8 | 127).to_bytes(2, "big") + size.to_bytes(8, "big")


class FrameReader:
    def __init__(self) -> None:
        self.ping: bytes | None = None
        """The payload of the latest ping. Only that one needs an answer (section 5.5.3)."""
        self.close_code = 0
        """The status with which to close, once the peer has closed or broken the protocol."""
        self.problem = ""
        self._held = b""
        """The start of a header, or of a control frame."""
        self._message = CONTINUATION
        """The opcode of the message that has begun and not ended."""
        self._is_final = False
        self._remaining = 0
        self._mask = b""
        self._split_character = b""

    def read(self, data: bytes) -> bytes:
        """Return the payload in these bytes, up to any close or error."""
        if self._held:
            data, self._held = self._held + data, b""
        payloads: list[bytes] = []
        position = 0
        try:
            while position < len(data) and not self.close_code:
                if self._remaining:
                    end = min(len(data), position + self._remaining)
                    payloads.append(self._payload(data[position:end]))
                else:
                    end = self._read_header(data, position)
                    if end < 0:
                        self._held = data[position:]
                        break
                position = end
        except UnicodeDecodeError:
            self.close_code, self.problem = INVALID_TEXT, "a WebSocket text is not UTF-8"
        except ProtocolError as error:
            self.close_code, self.problem = PROTOCOL_ERROR, f"a WebSocket frame {error}"
        return b"".join(payloads)

    def _read_header(self, data: bytes, position: int) -> int:
        """Return where the header ends, or the whole of a control frame. -1 asks for more."""
        if position + 2 > len(data):
            return -1
        opcode, size = data[position] & ~_FINAL, data[position + 1] & ~_MASKED
        is_final = data[position] & _FINAL != 0
        if not data[position + 1] & _MASKED:
            raise ProtocolError("from a client must be masked")
        self._check(opcode, is_final, size)
        mask_at = position + (10 if size == 127 else 4 if size == 126 else 2)
        end = mask_at + 4
        if end + (size if opcode >= CLOSE else 0) > len(data):
            return -1
        self._mask = data[mask_at:end]
        if opcode >= CLOSE:
            self._on_control(opcode, _unmasked(data[end : end + size], self._mask))
            return end + size
        if size > _MAX_CONTROL_BYTES:
            size = int.from_bytes(data[position + 2 : mask_at], "big")
        if size >> 63:
            raise ProtocolError("has a length whose highest bit is set")
        self._message, self._is_final, self._remaining = opcode or self._message, is_final, size
        if not size:
            self._payload(b"")
        return end

    def _check(self, opcode: int, is_final: bool, size: int) -> None:
        if CLOSE <= opcode <= PONG:
            if not is_final or size > _MAX_CONTROL_BYTES:
                raise ProtocolError("for control must be whole, and at most 125 bytes")
        elif opcode > BINARY:
            raise ProtocolError(f"has a reserved bit or opcode: {opcode:#x}")
        elif (opcode == CONTINUATION) == (self._message == CONTINUATION):
            raise ProtocolError("interrupts a message" if opcode else "continues no message")

    def _payload(self, masked: bytes) -> bytes:
        payload = _unmasked(masked, self._mask)
        self._remaining -= len(payload)
        if self._remaining:
            used = len(payload) % 4
            self._mask = self._mask[used:] + self._mask[:used]
        is_last = self._is_final and not self._remaining
        if self._message == TEXT and (self._split_character or not payload.isascii()):
            text = self._split_character + payload
            self._split_character = text[codecs.utf_8_decode(text, "strict", is_last)[1] :]
        if is_last:
            self._message = CONTINUATION
        return payload

    def _on_control(self, opcode: int, payload: bytes) -> None:
        if opcode == PING:
            self.ping = payload
        elif opcode == CLOSE:
            code = int.from_bytes(payload[:2], "big") if payload else NORMAL
            # Section 7.4, and the codes that IANA has added.
            if not (1000 <= code <= 1003 or 1007 <= code <= 1014 or 3000 <= code <= 4999):
                raise ProtocolError(f"closes with the status {code}, which may not be sent")
            payload[2:].decode()
            self.close_code = code


def _unmasked(masked: bytes, mask: bytes) -> bytes:
    size = len(masked)
    key = int.from_bytes((mask * (size // 4 + 1))[:size], "little")
    return (int.from_bytes(masked, "little") ^ key).to_bytes(size, "little")
