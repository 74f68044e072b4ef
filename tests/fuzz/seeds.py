"""Valid conversations, which the fuzzer edits. Each step is the arguments of an encoder."""

import decimal

from parleymq.stacks.model.formats.amqp10 import values
from parleymq.stacks.model.formats.amqp10.values import Symbol, UInt
from tests.fuzz.speakers import CONNECT, payload_10, properties_091

SELECTOR = "n > 1 OR region LIKE 'e%' OR JMSPriority >= 0 OR JMSTimestamp * n > JMSMessageID"


def headers():
    death = {"queue": "q", "reason": "rejected", "count": 1, "exchange": "", "routing-keys": ["q"]}
    return {"n": 2, "price": decimal.Decimal("1.5"), "x-death": [death], "CC": ["k"], "x-a": [1]}


def native_message():
    properties = {"kind": 2, "properties": headers(), "message_id": "m", "correlation_id": b"c"}
    properties |= {"reply_to": "answers", "type": "t", "content_type": "a/b", "app_id": "a"}
    properties |= {"content_encoding": "identity", "timestamp_ms": 1500}
    envelope = {"durable": True, "priority": 4, "ttl_ms": 0, "delay_ms": 0, "routing_key": ""}
    return envelope | {"properties": properties, "body": {"a": [1, "b"]}}


def message_091():
    properties = {"content_type": "text/plain", "headers": headers(), "delivery_mode": 2}
    properties |= {"priority": 1, "correlation_id": "c", "reply_to": "r", "expiration": "90000"}
    return [properties | {"message_id": "m", "timestamp": 1, "type": "t", "app_id": "a"}, b"body"]


def message_10():
    annotations = {"x-opt-jms-msg-type": values.Byte(5), "x-opt-delivery-delay": 0}
    annotations |= {"x-opt-deaths": [{"queue": "q"}], "x-basic-type": "t", "x-death": [{}]}
    moment = values.Timestamp(2**41)
    properties = ["m", None, "q", "s", "/queues/r", "c", Symbol("a/b"), None, moment, moment, "g"]
    return [
        [0x70, [True, values.UByte(4), UInt(90_000), False, UInt(0)]],
        [0x72, {Symbol(name): value for name, value in annotations.items()}],
        [0x73, properties],
        [0x74, {"n": 2, "region": "eu"}],
        [0x77, {"a": [1, "b"]}],
        [0x78, {Symbol("f"): 1}],
    ]


def consumer(number, destination, **fields):
    given = {"id": 9, "session": 1, "consumer": number, "destination": destination} | fields
    return [["open_consumer", given], ["credit", {"consumer": number, "count": 99, "bytes": 2**20}]]


NATIVE_SENDING = [
    ["open_session", {"id": 1, "session": 1}],
    ["open_producer", {"id": 2, "session": 1, "producer": 1, "destination": "q"}],
]
NATIVE = [
    ["connect", CONNECT | {"client_id": "c", "epoch": 1, "previous_epoch": 0, "sent": 0}],
    *NATIVE_SENDING,
    *(
        ["send", {"producer": 1, "sequence": n, "confirmed": 0}, [native_message()]]
        for n in (1, 2, 3)
    ),
    *consumer(1, "q", selector=SELECTOR, no_ack=False),
    *consumer(2, "q", browse=True),
    *consumer(3, "topic:a.#", durable="d", no_local=True),
    *consumer(4, "topic:a.*", shared="s"),
    ["ack", {"consumer": 1, "first": 1, "last": 1}],
    ["release", {"consumer": 1, "first": 2, "last": 2}],
    ["reject", {"consumer": 1, "tag": 3, "reason": "no"}],
    ["recover", {"id": 3, "consumer": 1, "seen": 3}],
    ["open_session", {"id": 4, "session": 2, "transacted": True}],
    ["open_producer", {"id": 5, "session": 2, "producer": 2, "destination": "topic:a.b"}],
    ["send", {"producer": 2, "sequence": 0}, [native_message()]],
    *([name, {"id": 6, "session": 2}] for name in ("commit", "rollback", "close_session")),
    ["create_temporary", {"id": 7, "topic": False}],
    ["delete_temporary", {"id": 7, "name": "t"}],
    ["close_consumer", {"id": 8, "consumer": 3, "seen": 0}],
    ["unsubscribe", {"id": 8, "name": "d"}],
    ["close_producer", {"id": 8, "producer": 1}],
    ["heartbeat", {}],
]
NATIVE_AGAIN = [
    ["connect", NATIVE[0][1] | {"epoch": 2, "previous_epoch": 1, "confirmed": 2, "sent": 5}],
    *NATIVE_SENDING,
    ["reopened", {}],
    ["refuse", {"sequence": 4, "code": "unsupported", "reason": "r"}],
    ["send", {"producer": 1, "sequence": 5, "confirmed": 3}, [native_message(), native_message()]],
    ["close", {}],
]

LIMITS = {"x-max-length": 9, "x-message-ttl": 500, "x-max-priority": 3, "x-expires": 90_000}
LIMITS |= {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q"}
LIMITS |= {"x-overflow": "drop-head", "x-max-length-bytes": 9999, "x-delivery-limit": 2}
_BINDING = {"queue": "a", "exchange": "e", "key": "k", "arguments": {"x-match": "any", "n": 2}}
_EXCHANGE = {"exchange": "e", "type": "headers", "durable": True}
AMQP_091 = [
    ["exchange.declare", _EXCHANGE | {"arguments": {"alternate-exchange": "x"}}],
    ["queue.declare", {"queue": "a", "durable": True, "exclusive": False, "arguments": LIMITS}],
    ["queue.bind", _BINDING],
    ["exchange.bind", {"source": "amq.topic", "destination": "e", "key": "#", "arguments": {}}],
    ["confirm.select", {}],
    ["basic.qos", {"prefetch_count": 2, "prefetch_size": 0, "global": False}],
    *(["basic.publish", {"exchange": e, "key": "a"}, *message_091()] for e in ("", "e", "e")),
    ["basic.publish", {"key": "none", "mandatory": True}, *message_091()],
    ["basic.get", {"queue": "a", "no_ack": False}],
    ["basic.consume", {"queue": "a", "consumer_tag": "t", "arguments": {"x-priority": 1}}],
    ["basic.nack", {"tag": 1, "multiple": True, "requeue": False}],
    ["basic.reject", {"tag": 2, "requeue": True}],
    ["basic.recover", {"requeue": True}],
    ["basic.cancel", {"consumer_tag": "t"}],
    ["channel.open", {"channel": 2}],
    ["tx.select", {"channel": 2}],
    ["basic.publish", {"channel": 2, "key": "a"}, *message_091()],
    ["tx.commit", {"channel": 2}],
    ["basic.ack", {"tag": 0, "multiple": True}],
    ["queue.purge", {"queue": "dead"}],
    ["queue.unbind", _BINDING | {"key": "other"}],
    ["queue.delete", {"queue": "none", "if_empty": False}],
    ["exchange.delete", {"exchange": "none"}],
    ["channel.close", {"channel": 2, "code": 200}],
]
_REPLIES = "amq.rabbitmq.reply-to"
_DELAYED = {"exchange": "d", "type": "x-delayed-message", "arguments": {"x-delayed-type": "topic"}}
_QUORUM = {"x-queue-type": "quorum", "x-single-active-consumer": True, "x-consumer-timeout": 500}
AMQP_091_EXTRAS = [
    ["basic.consume", {"queue": _REPLIES, "no_ack": True}],
    ["basic.publish", {"key": "q"}, {"reply_to": _REPLIES, "user_id": "guest"}, b"ask"],
    ["exchange.declare", _DELAYED],
    ["exchange.declare", {"exchange": "h", "type": "x-consistent-hash"}],
    ["queue.declare", {"queue": "s", "durable": True, "arguments": _QUORUM}],
    ["queue.declare", {"queue": "s", "passive": True}],
    ["queue.declare", {"queue": "", "exclusive": True, "auto_delete": True}],
    ["queue.bind", {"queue": "", "exchange": "h", "key": "2"}],
    ["queue.bind", {"queue": "s", "exchange": "d", "key": "*.#"}],
    ["basic.consume", {"queue": "s", "consumer_tag": "t", "exclusive": False}],
    ["basic.publish", {"exchange": "d", "key": "k"}, {"headers": {"x-delay": 100}}, b"late"],
    ["basic.publish", {"exchange": "h", "key": "k"}, {"headers": {"BCC": ["s"]}}, b""],
    ["basic.publish", {"key": "s"}, *message_091()],
    ["channel.flow", {"active": True}],
    ["tx.select", {}],
    ["basic.reject", {"tag": 1, "requeue": True}],
    ["tx.rollback", {}],
    ["basic.ack", {"tag": 1}],
    ["tx.commit", {}],
    ["queue.delete", {"queue": "s"}],
    ["connection.close", {"code": 200}],
]


def _ask(operation, path, **arguments):
    fields = {"operation": operation, "vhost": "/", "path": path, "arguments": arguments}
    return ["request", fields | {"deadline_ms": 2**40}]


def run(path, command, **given):
    return _ask("run", path, command=command, values=given)


_KEY = "A" * 43 + "="
_HASHED = [
    {"name": "r", "password_hash": "A" * 48, "hashing_algorithm": "rabbit_password_hashing_sha256"},
    {"name": "v", "password_hash": f"SCRAM-SHA-256$4096:{'A' * 16}${_KEY}:{_KEY}"}
    | {"hashing_algorithm": "SCRAM-SHA-256"},
]
_FAR = {"dest-uri": "amqp://u:p@127.0.0.1:1/v", "dest-queue": "far"}
DOCUMENT = {
    "vhosts": [{"name": "w"}],
    "users": [{"name": "i", "password": "secret", "tags": ["administrator"]}, *_HASHED],
    "permissions": [{"user": "i", "vhost": "w", "configure": "", "write": ".*", "read": ".*"}],
    "queues": [{"name": "i", "vhost": "w", "durable": True, "arguments": {"x-max-length": 1}}],
    "exchanges": [{"name": "i", "vhost": "w", "type": "topic", "durable": True, "arguments": {}}],
    "bindings": [
        {"source": "i", "vhost": "w", "destination": "i", "destination_type": "queue"}
        | {"routing_key": "k", "arguments": {}}
    ],
    "policies": [{"name": "i", "vhost": "w", "pattern": "i", "definition": {"max-length": 1}}],
    "parameters": [
        {"name": "s", "vhost": "w", "component": "shovel"}
        | {"value": {"src-uri": "amqp:///w", "src-queue": "i", "src-prefetch-count": 5} | _FAR}
    ],
}
MANAGEMENT = [
    _ask("create", "/vhosts/v"),
    _ask("create", "/queues/a", max_length=9, overflow="reject-publish"),
    _ask("update", "/queues/q", max_length=5),
    _ask("create", "/exchanges/e", type="topic", arguments={"a": 1}),
    _ask("create", "/bindings", source="e", destination="a", key="k.#", arguments={"a": 1}),
    _ask("create", "/policies/p", pattern="^a", priority=1, definition={"expires": 60_000}),
    _ask("create", "/jndi/n", kind="destination", target="a"),
    _ask("create", "/routes/far"),
    _ask("list", "/queues", properties=["name"], match="*"),
    _ask("describe", "/"),
    _ask("get", "/router"),
    run("/queues/q", "view", count=1, selector=SELECTOR, body_bytes=9),
    run("/queues/q", "move", to="a", count=1),
    run("/queues/a", "why"),
    run("/router", "check_release", release=600),
    run("/stacks/smqp/400", "retire", force=True),
    run("/router", "import", document=DOCUMENT),
    _ask("update", "/users/i", tags=["administrator", "a"]),
    _ask("create", "/permissions/i", configure="a", write=".*", read=".*"),
    run("/router", "export"),
    ["watch", {"interval_ms": 100, "vhost": "/", "path": "/queues", "arguments": {}}],
    ["call", {"line": 1, "router": "router1"}],
    ["relay", {"line": 1, "ttl_ms": 100, "data": b"PARLEYMQ"}],
    ["hang_up", {"line": 1, "code": "", "reason": "r"}],
    _ask("delete", "/queues/a"),
]


def forwarded(number, format, properties, body, key="q"):
    message = {"durable": True, "priority": 4, "ttl_ms": 0, "exchange": "", "routing_key": key}
    message |= {"format": format, "extra": b"", "properties": properties, "body": body}
    return ["transfer", {"stream": 1, "ids": [number], "id": number}, [message]]


DATAGRAM = {"origin": "other", "router": "router1", "ttl_ms": 999, "hops": 1, "loopback": True}
ROUTING = [
    ["routes", {"announced": [[["other", 5, 750, {"a": "b"}], [], 1, False]], "withdrawn": ["z"]}],
    ["open", {"stream": 1, "epoch": 1, "vhost": "/", "router": "router1", "topics": False}],
    forwarded(1, 0, native_message()["properties"], b"\x01"),
    forwarded(2, 1, properties_091(message_091()[0]), b"body"),
    forwarded(3, 2, payload_10(message_10()[:4]), payload_10(message_10()[4:5])),
    ["open", {"stream": 2, "epoch": 1, "vhost": "/", "router": "far", "topics": True}],
    ["datagram", DATAGRAM | {"service": "mgmt", "payload": b"O" + bytes(16) + b"PARLEYMQ"}],
    ["heartbeat", {}],
    ["end", {"stream": 1}],
    ["confirm", {"stream": 1, "id": 1}],
    ["hold", {"stream": 1, "id": 1, "reason": "r"}],
    ["resume", {"stream": 1}],
]
NAMING = [
    ["bind", {"name": "d", "kind": "destination", "target": "q"}],
    ["bind", {"name": "a", "kind": "alias", "target": "d", "replace": True}],
    [
        "bind",
        {"name": "f", "kind": "factory"}
        | {"options": {"hosts": "a:1,b", "versions": [750], "heartbeat": 1.5, "reconnect": True}},
    ],
    *(["lookup", {"name": name}] for name in ("a", "f", "q", "topic:t", "none")),
    ["list", {"prefix": "", "after": ""}],
    ["unbind", {"name": "d"}],
]
SUBSCRIBING = [
    ["queue.declare", {"queue": "s", "durable": True}],
    ["queue.bind", {"queue": "s", "exchange": "amq.topic", "key": "s.#"}],
]
