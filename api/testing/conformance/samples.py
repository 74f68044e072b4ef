"""Sample values for any table. Recordings contain them, so they must never change."""

from typing import Any, Final

from parleymq.stacks.kit.codec import Codec
from parleymq.stacks.kit.table import FieldType, Frame, TableStack
from parleymq.stacks.model.buffers import Outbox
from parleymq.stacks.model.message import NATIVE, Message, address_of
from parleymq.stacks.model.notice import notice_for
from parleymq.stacks.model.route import Route
from parleymq.stacks.model.values import pack_value
from parleymq.stacks.smqp.engine.extensions import own_fields

NOW_MS: Final = 1_800_000_000_000
ROUNDS: Final = 3
"""Each field is tried three times: with an ordinary, an empty and an extreme value."""

_VALUES: Final[dict[FieldType, tuple[Any, Any, Any]]] = {
    FieldType.BOOL: (True, False, True),
    FieldType.UINT: (7, 0, 2**61),
    FieldType.INT: (-7, 0, -(2**61)),
    FieldType.TEXT: ("text", "", "zürich \U0001f30d\0" * 40),
    FieldType.BYTES: (b"\0\xff", b"", bytes(range(256)) * 20),
    FieldType.LIST: ([1, "two"], [], [[None, [b""]], 0.5]),
    FieldType.MAP: ({"key": 1}, {}, {"": {"nested": [True]}}),
    FieldType.ANY: ("any", None, {"list": [1.5]}),
}
MODELS: Final = (
    Route(("a",), 1),
    Route(("a", "b.2", "c"), 2**60, 7, 750, (("zone", "eu"),), True),
    notice_for("/", "prices.#", False),
    notice_for("shop", "prices.*.tin", True, "region = 'eu'"),
    notice_for("/", "#", False),
)


def values(fields: dict[str, FieldType], round: int = 0) -> dict[str, Any]:
    """Return a sample for each field. Ordinary ones all differ, so that a swap shows."""
    found = {name: _VALUES[kind][round] for name, kind in fields.items() if kind in _VALUES}
    for place, (name, value) in enumerate(found.items()):
        if round == 0 and type(value) in (int, str):
            found[name] = value * (place + 1) if type(value) is int else name
    return found


def messages(stack: TableStack, frame: Frame, round: int = 0) -> list[Message]:
    kinds = frame.fields.values()
    count = 3 if FieldType.MESSAGES in kinds else int(FieldType.MESSAGE in kinds)
    return [_message(stack, round, number) for number in range(count)]


def encoded(stack: TableStack, frame: Frame, round: int = 0) -> bytes:
    fields = values(dict(frame.fields), round)
    return encode(Codec(stack.table), frame.name, fields, messages(stack, frame, round), NOW_MS)


def encode(
    codec: Codec, name: str, fields: dict[str, Any], carried: list[Message], now_ms: int
) -> bytes:
    out, batch = Outbox(), codec.batch(name)
    for message in carried:
        batch.add(message, now_ms)
    codec.encode(out, name, fields, batch if carried else None)
    return b"".join(out.take())


def _message(stack: TableStack, round: int, number: int) -> Message:
    body = _VALUES[FieldType.BYTES][round]
    message = Message(NATIVE, b"\x80", body + bytes(number), address_of("amq.topic", "key"))
    message.durable, message.priority = number < 2, 5
    message.expires_at_ms, message.deliver_at_ms = NOW_MS + 60_000, NOW_MS + 1000
    message.deliveries = 1
    if own := values(own_fields(stack), round):
        message.extra = pack_value(own)
    return message
