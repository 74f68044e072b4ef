"""The values that an edit puts in. A corpus names them by place, so add new ones at the end."""

import datetime
import decimal
import uuid

import msgpack

from parleymq.stacks.model.formats.amqp10 import values
from parleymq.stacks.model.formats.amqp10.values import Array, Described, Symbol, UInt, ULong


class Sealed(list):
    """A list that edits neither copy nor enter."""

    def __deepcopy__(self, memo):
        return self


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return Sealed(value)


NUMBERS = [0, 1, 2, 3, 4, 9, -1, 255, 256, 512, 4096, 65535, 65536, -(2**63), 10**400] + [
    2**bits + step for bits in (31, 32, 61, 62, 63, 64) for step in (-1, 0)
]
TEXTS = [
    *("", " ", "q", "x", "dead", "/", "#", "*.#", "@", "q@", "q@other", "q@router1", "topic:"),
    *("topic:a.#", "amq.topic", "amq.rabbitmq.reply-to", "amq.rabbitmq.reply-to.x", "\0", "%s{"),
    *("é" * 127, "é" * 200, "n" * 255, "n" * 70_000, "²", "-1", "9" * 30, "9" * 5000, "(", "[a-"),
    *("/queues/", "/queues/%ff", "/exchanges/x/", "x-death", "x-parleymq-original", "CC", "BCC"),
    *("x-delivery-count", "x-opt-delivery-delay", "a{99999999999}", "smqp://[", "jndi", "amq.jndi"),
    *("x-consistent-hash", "x-delayed-message", "x-delayed-type", "x-delay", "x-remote", "fanout"),
    *("x-consumer-timeout", "x-queue-type", "quorum", "x-single-active-consumer", "x-match"),
    *("x-opt-delivery-time", "x-opt-jms-reply-to", "x-opt-header-a", "x-routing-key", "amq.to.a"),
    *("x-reject-reason", "reject-publish-dlx", "rabbitmq:priority", "rabbitmq:volatile-queue"),
    *("application/json", "GET", "DELETE", "/queues/q", "/queues/q/messages", "copy", "shared"),
    *("/bindings?src=e&dstq=a&key=k", "/bindings/src=e;dstq=a;key=k;args=", "/auth/tokens"),
    *("guest", "user_id", "password", "amqp://u:p@127.0.0.1:1", "PLAIN", "EXTERNAL", "\x1b[2J"),
]
OTHERS = [
    *(None, True, False, 1.5, 1e308, float("nan"), float("inf"), b"", b"\xff", b"\xc1" * 300),
    *([], [[]], [None], ["q", 1], [{}], [b"\xff"], {}, {"": None}, {1: 2}, {b"\xff": {}}),
    *(decimal.Decimal(text) for text in ("1.5", "NaN", "sNaN", "1e9999", "-1e-300")),
    uuid.UUID(int=7),
    *(datetime.datetime(year, 1, 2, tzinfo=datetime.UTC) for year in (1, 2000, 9999)),
    *(nested(depth) for depth in (61, 63, 64, 65, 150, 1000)),
    *(msgpack.ExtType(9, b"x"), msgpack.Timestamp(2**62), 10**5000, decimal.Decimal("-1e400")),
    b"b" * 200_000,
]
ODDITIES = [*NUMBERS, *TEXTS, *OTHERS]
ODDITIES_10 = [
    *(Symbol("s"), values.Char("é"), values.UByte(255), UInt(2**32 - 1), ULong(2**64 - 1)),
    *(values.Timestamp(2**63 - 1), values.Timestamp(-(2**63)), values.Float(float("inf"))),
    *(values.Decimal32(b"\x7e\0\0\0"), values.Decimal128(b"\x5f" + b"\xff" * 15)),
    *(Array(int, [1]), Array(Symbol, []), Array(list, [[1]]), values.Pairs([([], 1)])),
    *(Described(None, None), Described(ULong(0x24), []), Described(Symbol("a"), {})),
]
