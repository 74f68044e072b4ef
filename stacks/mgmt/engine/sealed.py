"""After the login, every frame travels encrypted inside a `sealed` frame.

The keys come from the user's verifier and from all that was said in the login, so they are new in
each conversation and unknown to whoever carries it. Each direction counts its frames and uses the
count as the nonce: a frame that was altered, repeated, reordered or left out does not open.

A PLAIN login has no verifier, and its keys are only as secret as the connection. So it is never
relayed.
"""

import hmac
from typing import Any, Final

import msgpack

from parleymq.stacks.kit.codec import LENGTH_BYTES, Decoded
from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.kit.table import TableStack
from parleymq.stacks.kit.verifier import Verifier
from parleymq.stacks.model.buffers import Outbox
from parleymq.stacks.model.errors import LimitExceeded, PreconditionFailed, ProtocolError
from parleymq.stacks.model.ports.wire import Wire
from parleymq.stacks.model.values import pack_value, unpack_value

MAX_VALUE_BYTES: Final = 32 * 2**20
IDLE_MS: Final = 10 * 60_000
"""A router ends a conversation in which the tool has been silent for this long."""
_NONCE_BYTES: Final = 12
_FRAME_OVERHEAD_BYTES: Final = 64 * 1024


class _DirectionCipher:
    def __init__(self, key: bytes) -> None:
        # Imported here, so that a router which nobody manages does not pay for it at start.
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        self._cipher = AESGCM(key)
        self._invalid = InvalidTag
        self._count = 0

    def seal(self, data: memoryview) -> bytes:
        return self._cipher.encrypt(self._nonce(), data, None)

    def open(self, data: bytes) -> bytes:
        try:
            return self._cipher.decrypt(self._nonce(), data, None)
        except self._invalid:
            raise ProtocolError("a frame was altered, repeated or lost on its way") from None

    def _nonce(self) -> bytes:
        self._count += 1
        return self._count.to_bytes(_NONCE_BYTES, "big")


class SealedEnd(FramedEndpoint):
    def __init__(self, wire: Wire, stack: TableStack, dialled: bool) -> None:
        super().__init__(wire, stack, dialled)
        self.transcript: list[bytes] = [stack.name.encode()]
        self._is_tool = dialled
        self._ciphers: tuple[_DirectionCipher, _DirectionCipher] | None = None

    def handle_clear(self, name: str, fields: dict[str, Any]) -> None:
        raise NotImplementedError

    def handle_sealed(self, name: str, fields: dict[str, Any]) -> None:
        raise NotImplementedError

    def handle(self, frame: Decoded) -> None:
        if self._ciphers is None or frame.name == "closed":
            self.handle_clear(frame.name, frame.fields)
        elif frame.name == "sealed":
            data = self._ciphers[1].open(frame.fields["data"])
            inner = self.codec.decode(data, 0, len(data), 0)
            self.handle_sealed(inner.name, inner.fields)
        else:
            raise ProtocolError(f"{frame.name} must be sealed")

    def start_sealing(self, verifier: Verifier | None) -> None:
        secret = b"" if verifier is None else verifier.stored_key + verifier.server_key
        up, down = (
            _DirectionCipher(hmac.digest(secret, msgpack.packb([way, *self.transcript]), "sha256"))
            for way in ("up", "down")
        )
        self._ciphers = (up, down) if self._is_tool else (down, up)
        self.max_frame_bytes = MAX_VALUE_BYTES + _FRAME_OVERHEAD_BYTES

    def send_sealed(self, name: str, /, **fields: Any) -> None:
        """Send a frame, sealed."""
        assert self._ciphers is not None
        inner = Outbox()
        self.codec.encode(inner, name, fields)
        data = memoryview(b"".join(inner.take()))[LENGTH_BYTES:]
        self.send("sealed", {"data": self._ciphers[0].seal(data)})


def pack(value: object) -> bytes:
    try:
        packed = pack_value(value)
    except (TypeError, ValueError) as error:
        raise PreconditionFailed(f"a value cannot be sent: {error}") from error
    return within_limit(packed)


def within_limit(packed: bytes) -> bytes:
    if len(packed) > MAX_VALUE_BYTES:
        raise LimitExceeded(f"{len(packed)} bytes are over the limit of {MAX_VALUE_BYTES}")
    return packed


def unpack(data: bytes, max_items: int | None = None) -> Any:
    try:
        return unpack_value(data, max_items)
    except ValueError as error:
        raise PreconditionFailed(str(error)) from error
