"""A bad packet gets the specification's reason code, and ends only its own connection."""

import pytest

import parleymq
from testbed.mqtt import (
    CONNECT,
    DISCONNECT,
    PUBACK,
    PUBLISH,
    PUBREL,
    SUBSCRIBE,
    UNSUBSCRIBE,
    MqttClient,
    connect,
    pack_properties,
    packet,
    string,
    varint,
)

MALFORMED, PROTOCOL_ERROR = 0x81, 0x82


def publish(topic="t", flags=0, **properties):
    return packet(PUBLISH, string(topic) + pack_properties(**properties), flags)


def subscribe(filter="t", options=0, flags=2, **properties):
    body = b"\0\1" + pack_properties(**properties) + string(filter) + bytes([options])
    return packet(SUBSCRIBE, body, flags)


def connect_with(flags=2, properties=b"\0", rest=b"\0\1a"):
    return packet(CONNECT, b"\0\4MQTT\5" + bytes([flags]) + b"\0\0" + properties + rest)


AFTER_CONNECT = {
    "the reserved type": (b"\0\0", MALFORMED),
    "a length of five bytes": (b"\x30\xff\xff\xff\xff\x01", MALFORMED),
    "a padded length": (b"\xc0\x80\x00", MALFORMED),
    "a second CONNECT": (connect_with(), PROTOCOL_ERROR),
    "a server's packet": (b"\xd0\0", PROTOCOL_ERROR),
    "a ping with a body": (b"\xc0\1\0", MALFORMED),
    "a ping with flags": (b"\xc1\0", MALFORMED),
    "QoS 3": (publish(flags=6), MALFORMED),
    "a duplicate at QoS 0": (publish(flags=8), MALFORMED),
    "an empty PUBLISH": (packet(PUBLISH), MALFORMED),
    "a topic past the end": (packet(PUBLISH, b"\0\x09t\0"), MALFORMED),
    "properties past the end": (packet(PUBLISH, b"\0\1t\x05\1"), MALFORMED),
    "the identifier 0": (packet(PUBLISH, b"\0\1t\0\0\0", 2), MALFORMED),
    "a topic that is not UTF-8": (publish(b"\xff"), MALFORMED),
    "a surrogate": (publish(b"\xed\xa0\x80"), MALFORMED),
    "U+0000": (publish("a\0"), MALFORMED),
    "a wildcard in a topic": (publish("a/+"), 0x90),
    "no topic": (publish(""), PROTOCOL_ERROR),
    "the alias 0": (publish(alias=0), 0x94),
    "too high an alias": (publish(alias=65), 0x94),
    "an alias that was not set": (publish("", alias=1), PROTOCOL_ERROR),
    "a repeated property": (packet(PUBLISH, b"\0\1t\4\1\0\1\0"), PROTOCOL_ERROR),
    "another packet's property": (publish(session_expiry=1), MALFORMED),
    "a payload format of 2": (publish(payload_format=2), PROTOCOL_ERROR),
    "a client's subscription identifier": (publish(subscription_ids=[1]), PROTOCOL_ERROR),
    "a wildcard in a response topic": (publish(response_topic="#"), PROTOCOL_ERROR),
    "too many user properties": (publish(user=[("a", "b")] * 1025), 0x97),
    "too many bytes of properties": (publish(user=[("a", "b" * 60_000)] * 9), 0x97),
    "too large a message": (b"\x30" + varint(64 * 2**20), 0x95),
    "too large a request": (b"\x82" + varint(2**20), 0x95),
    "PUBREL without its flag": (packet(PUBREL, b"\0\1", 0), MALFORMED),
    "PUBACK with a flag": (packet(PUBACK, b"\0\1", 2), MALFORMED),
    "PUBACK for the identifier 0": (packet(PUBACK, b"\0\0"), MALFORMED),
    "PUBACK with an unknown reason": (packet(PUBACK, b"\0\1\x05"), PROTOCOL_ERROR),
    "SUBSCRIBE without its flag": (subscribe(flags=0), MALFORMED),
    "SUBSCRIBE without a filter": (packet(SUBSCRIBE, b"\0\1\0"), PROTOCOL_ERROR),
    "UNSUBSCRIBE without a filter": (packet(UNSUBSCRIBE, b"\0\1\0"), PROTOCOL_ERROR),
    "too many filters": (packet(UNSUBSCRIBE, b"\0\1\0" + b"\0\1t" * 16385), 0x97),
    "an empty filter": (subscribe(""), MALFORMED),
    "# before the end": (subscribe("#/a"), MALFORMED),
    "+ within a level": (subscribe("a+"), MALFORMED),
    "a share without a filter": (subscribe("$share/a"), MALFORMED),
    "a share without a name": (subscribe("$share//a"), PROTOCOL_ERROR),
    "a no-local share": (subscribe("$share/g/a", 4), PROTOCOL_ERROR),
    "reserved options": (subscribe(options=0x40), MALFORMED),
    "a subscription at QoS 3": (subscribe(options=3), PROTOCOL_ERROR),
    "a retain handling of 3": (subscribe(options=0x30), PROTOCOL_ERROR),
    "the subscription identifier 0": (subscribe(subscription_ids=[0]), PROTOCOL_ERROR),
    "a late expiry": (
        packet(DISCONNECT, b"\0" + pack_properties(session_expiry=1)),
        PROTOCOL_ERROR,
    ),
}
AS_CONNECT = {
    "the reserved flag": (connect_with(3), MALFORMED),
    "a will's QoS without a will": (connect_with(0x0A), MALFORMED),
    "a will at QoS 3": (connect_with(0x1E, rest=b"\0\1a\0\0\1t\0\0"), MALFORMED),
    "a wildcard in a will": (connect_with(6, rest=b"\0\1a\0\0\1#\0\0"), 0x90),
    "a missing user name": (connect_with(0x82), MALFORMED),
    "bytes left over": (connect_with(rest=b"\0\1a!"), MALFORMED),
    "a receive maximum of 0": (connect_with(2, pack_properties(receive_maximum=0)), PROTOCOL_ERROR),
    "data without a method": (connect_with(2, pack_properties(data=b"")), PROTOCOL_ERROR),
    "too large": (b"\x10" + varint(256 * 1024) + b"\0\4MQTT\5", 0x95),
}


@pytest.fixture(scope="module")
def bystander():
    with parleymq.Router() as router, connect(router.port) as client:
        client.subscribe("#")
        client.port = router.port
        yield client


@pytest.mark.parametrize("case", AFTER_CONNECT)
def test_a_bad_packet(bystander, dial, case):
    data, reason = AFTER_CONNECT[case]
    client = dial(bystander)
    client.send(data)
    assert client.ending() == reason
    assert bystander.pending() == []


@pytest.mark.parametrize("case", AS_CONNECT)
def test_a_bad_connect(bystander, case):
    data, reason = AS_CONNECT[case]
    with MqttClient(bystander.port) as client:
        client.send(data)
        assert client.ending() == reason


@pytest.mark.parametrize(
    "data", [b"\xf0\0", b"\xe0\1\0", b"\x40\3\0\1\0", b"\x6a\2\0\1", b"\x82\6\0\1\0\1t\4"]
)
def test_version_311_closes_without_a_word(bystander, dial, data):
    client = dial(bystander, version=311)
    client.send(data)
    assert client.read() is None


@pytest.mark.parametrize(
    "data", [b"\xc0\0", publish(), subscribe(), b"\x10\x0b\0\2hj\4\2\0\0\0\1a"]
)
def test_a_first_packet_that_is_no_connect_of_mqtt_gets_no_answer(bystander, data):
    with MqttClient(bystander.port) as client:
        client.send(data)
        assert client.socket.recv(1) == b""


def test_version_310_takes_a_request_that_is_sent_again(bystander, dial):
    client = dial(bystander, version=310)
    client.send(b"\x8a\6\0\1\0\1t\1")
    assert client.read().payload == b"\1"
