"""Valid conversations in STOMP, and the encoder of their steps."""

from testbed import stomp

VERSIONS = ("1.0", "1.1", "1.2")
ODDITIES_STOMP = [
    *("/queue/q", "/queue/", "/queue/q@other", "/queue/%2F%ff", "/amq/queue/q", "/amq/queue/none"),
    *(
        "/topic/#",
        "/topic/",
        "/exchange/amq.fanout",
        "/exchange//q",
        "/temp-queue/r",
        "/reply-queue/",
    ),
    *("true", "false", "client", "client-individual", "auto", "stream", "0", "1", "3", "1000,1"),
    *(
        "\\",
        "\\c\\n\\r\\\\",
        "\\t",
        "a:b",
        "a\r",
        "1.1,1.2",
        "content-length",
        "receipt",
        "durable",
    ),
]
_PROPERTIES = {
    "content-type": "text/plain",
    "priority": "3",
    "expiration": "90000",
    "timestamp": "1",
    "correlation-id": "c",
    "reply-to": "/temp-queue/r",
    "amqp-message-id": "m",
    "persistent": "true",
    "own\\c": "a\\nb",
}
_DURABLE = {"destination": "/topic/a.*", "id": "2", "durable": "true", "auto-delete": "false"}


def _settling(subscription, number):
    """Each version has other headers for this. The first subscription is for replies."""
    id = f"{'ab' * 8}-{int(subscription) + 1}-{number}"
    return {"id": id, "message-id": id, "subscription": subscription}


def conversation(version):
    login = {"login": "guest", "passcode": "guest", "host": "/", "heart-beat": "0,0"}
    queue = {"destination": "/amq/queue/q"}
    return [
        ["CONNECT", {"accept-version": version} | login],
        ["SEND", queue | _PROPERTIES | {"receipt": "1"}, b"one"],
        ["SEND", queue | {"content-length": "3"}, b"t\0o"],
        ["SUBSCRIBE", queue | {"id": "1", "ack": "client-individual", "prefetch-count": "5"}],
        ["SUBSCRIBE", _DURABLE | {"ack": "client", "receipt": "2"}],
        ["SUBSCRIBE", {"destination": "/topic/#", "id": "3", "selector": "n = '2'"}],
        ["SEND", {"destination": "/topic/a.b", "n": "2"}, b"three"],
        ["SEND", {"destination": "/queue/made", "x-max-length": "1"}, b"four"],
        ["BEGIN", {"transaction": "t"}],
        ["SEND", {"destination": "/exchange/amq.topic/a.c", "transaction": "t"}, b"five"],
        ["ACK", _settling("1", 1) | {"transaction": "t"}],
        ["COMMIT", {"transaction": "t", "receipt": "3"}],
        ["BEGIN", {"transaction": "u"}],
        ["SEND", queue | {"transaction": "u"}, b"six"],
        ["ABORT", {"transaction": "u"}],
        ["UNSUBSCRIBE", _DURABLE],
        ["DISCONNECT", {"receipt": "4"}],
    ]


_QUEUE = {"exclusive": "true", "x-queue-type": "quorum", "x-max-priority": "2", "x-queue-name": "n"}
SPARES = [
    ["STOMP", {"accept-version": "1.2", "heart-beat": "1000,1000"}],
    ["SEND", {"destination": "/queue/n", "user-id": "guest", "CC": "k"} | _PROPERTIES | _QUEUE],
    ["SUBSCRIBE", {"destination": "/queue/n", "id": "4", "x-priority": "1"} | _QUEUE],
    ["UNSUBSCRIBE", {"id": "1", "destination": "/amq/queue/q"}],
    ["ACK", _settling("2", 1) | {"receipt": "5"}],
    ["NACK", _settling("1", 2) | {"requeue": "false", "transaction": "t"}],
]


def frame_of(command, headers, body=b""):
    return stomp.encode(command, headers, body)
