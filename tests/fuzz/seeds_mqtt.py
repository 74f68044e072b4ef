"""Valid conversations in MQTT, and the encoder of their steps."""

from testbed import mqtt

ODDITIES_MQTT = [
    *(
        "a/b",
        "a/+",
        "a/#",
        "+/#",
        "+",
        "a//",
        "a.b/*",
        "$SYS/a",
        "$share/g/#",
        "$share/g",
        "\ufeff",
    ),
    *("$share/+/a", "a/" * 200, "a/" * 200 + "#", "/" * 30_000, "SCRAM-SHA-256", "/:guest", "v:u"),
    *(0x10, 0x18, 0x19, 0x80, 0x92, 64, 65, 2**28 - 1, b"\0guest\0guest"),
]
_MESSAGE = {
    "payload_format": 1,
    "message_expiry": 90,
    "content_type": "text/plain",
    "response_topic": "a/reply",
    "correlation_data": b"\xff",
    "user": [["k", "v"], ["k", "w"]],
}
_WILL = {
    "topic": "a/will",
    "payload": b"gone",
    "qos": 1,
    "retain": True,
    "will_delay": 0,
} | _MESSAGE
_LOGIN = {"client_id": "c", "user": "guest", "password": "guest", "keep_alive": 600, "will": _WILL}
_LIMITS = {"receive_maximum": 9, "alias_maximum": 2, "maximum_packet_size": 9000}
_LASTING = {"clean": False, "session_expiry": 900}
_TRAFFIC = [
    ["publish", {"topic": "a/kept", "payload": b"r", "qos": 1, "retain": True} | _MESSAGE],
    ["subscribe", {"filters": ["a/+", "b/#"], "qos": 2, "options": 8, "subscription_ids": [7]}],
    ["subscribe", {"filters": ["$share/g/c"], "qos": 2, "id": 2}],
    ["subscribe", {"filters": ["c"], "qos": 0, "options": 0x14, "id": 3}],
    ["publish", {"topic": "a/b.c", "payload": b"0", "qos": 0, "alias": 1}],
    ["publish", {"topic": "a/b.c", "payload": b"1", "qos": 1, "id": 4} | _MESSAGE],
    ["publish", {"topic": "b", "payload": b"2", "qos": 2, "id": 5}],
    ["publish", {"topic": "b", "payload": b"2", "qos": 2, "id": 5, "dup": True}],
    ["pubrel", {"id": 5}],
    ["publish", {"topic": "c", "payload": b"3", "qos": 2, "id": 6}],
    ["puback", {"id": 1}],
    ["pubrec", {"id": 3}],
    ["pubcomp", {"id": 3}],
    ["unsubscribe", {"filters": ["b/#", "d"], "id": 7}],
    ["pingreq", {}],
]
CLEAN = [["connect", _LOGIN | _LIMITS], *_TRAFFIC, ["disconnect", {"reason": 4}]]
PERSISTENT = [["connect", _LOGIN | _LIMITS | _LASTING], *_TRAFFIC]
RESUMED = [
    ["connect", {"client_id": "c", "method": "PLAIN", "data": b"\0guest\0guest"} | _LASTING],
    ["pubrel", {"id": 6}],
    ["puback", {"id": 2}],
    ["pubrec", {"id": 4, "reason": 0x80}],
    ["publish", {"topic": "a/kept", "qos": 1, "retain": True}],
    ["auth", {"reason": 0x19, "method": "PLAIN", "data": b"\0guest\0guest"}],
    ["disconnect", {"reason": 0, "session_expiry": 1}],
]
_EXPLAINED = {"reason": 0, "reason_string": "why", "user": [["k", "v"]]}
SPARES = [
    ["connect", _LOGIN | _LIMITS | _LASTING | {"request_problems": 0, "method": "SCRAM-SHA-256"}],
    ["publish", {"topic": "", "alias": 1, "retain": True, "dup": True, "qos": 1} | _MESSAGE],
    ["subscribe", {"filters": ["#"], "options": 0x2C, "subscription_ids": [1]}],
    ["unsubscribe", {"filters": ["a/+", "$share/g/c"]}],
    *([name, {"id": 2} | _EXPLAINED] for name in ("puback", "pubrec", "pubrel", "pubcomp")),
    ["disconnect", {"session_expiry": 0} | _EXPLAINED],
    ["auth", {"reason": 0x18, "method": "PLAIN", "data": b""}],
]
_ENCODERS = {
    "connect": mqtt.connect_packet,
    "publish": mqtt.publish_packet,
    "subscribe": mqtt.subscribe_packet,
    "unsubscribe": mqtt.unsubscribe_packet,
}


def packet_of(version, name, fields):
    """What a version lacks is left out."""
    if name in _ENCODERS:
        lacks_options = name == "subscribe" and version != 500
        return _ENCODERS[name](version, **fields | ({"options": 0} if lacks_options else {}))
    properties = dict(fields)
    body = properties.pop("id").to_bytes(2) if "id" in properties else b""
    if version == 500 and "reason" in properties:
        body += bytes([properties.pop("reason")]) + mqtt.pack_properties(**properties)
    is_lacking = name == "auth" and version != 500
    return b"" if is_lacking else mqtt.packet(getattr(mqtt, name.upper()), body)
