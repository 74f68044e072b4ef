"""Valid AMQP 1.0 conversations, from after `begin`. Each is short, since a fault ends it."""

from parleymq.stacks.amqp10.performatives import make, to_value
from parleymq.stacks.model.formats.amqp10.values import Described, Symbol
from tests.fuzz.seeds import LIMITS, SELECTOR, message_10
from tests.fuzz.speakers import WINDOWS, payload_10
from tests.support.store_rig import SteppedClock

_FILTER = {"jms-selector": Described(Symbol("apache.org:selector-filter:string"), SELECTOR)}
_SECOND = {"snd_settle_mode": 0, "rcv_settle_mode": 1}
_FIRST_TRANSACTION = (1).to_bytes(8)
_BINDING = {"source": "e", "destination_queue": "a", "binding_key": "k", "arguments": {"n": 2}}


def attach(handle, receives, address, **terminus):
    side = "source" if receives else "target"
    fields = {"name": f"l{handle}", "handle": handle, "role": receives, "initial_delivery_count": 0}
    return ["attach", fields | {side: make(side, address=address, **terminus)}]


def credit(handle):
    fields = {"handle": handle, "delivery_count": 0, "link_credit": 99, "drain": False}
    return ["flow", WINDOWS | {"next_incoming_id": 0} | fields]


def transfer(handle, number, sections, **fields):
    given = {"handle": handle, "delivery_id": number, "delivery_tag": b"%d" % number}
    return ["transfer", given | {"settled": False, "more": False} | fields, sections]


def _settle(number, state):
    given = {"role": True, "first": number, "last": number, "settled": True, "state": state}
    return ["disposition", given]


def _but(step, **fields):
    return [step[0], step[1] | fields]


def _within(**fields):
    return make("transactional-state", txn_id=_FIRST_TRANSACTION, **fields)


def _exact(handle, receives, unsettled):
    step = attach(handle, receives, "q", durable=2, expiry_policy="never", timeout=9)
    return _but(step, unsettled=unsettled, **_SECOND)


def _tags(*states):
    """A delivery's tag is its message's id and time of arrival. Queues took the first two ids."""
    arrival = SteppedClock().now_ms().to_bytes(8)
    return {number.to_bytes(8) + arrival: state for number, state in enumerate(states, 3)}


_SENDING = [attach(0, False, "q"), *(transfer(0, number, message_10()) for number in range(3))]
_PAYLOAD = payload_10(message_10())
_OUTCOMES = [
    *_SENDING,
    attach(1, True, "q", filter=_FILTER, default_outcome=make("released")),
    credit(1),
    _settle(0, make("modified", delivery_failed=True, message_annotations={"x-opt-a": 1})),
    _settle(1, make("rejected", error=make("error", condition="a:b", description="d"))),
    _settle(2, make("accepted")),
    attach(2, False, None),
    transfer(2, 3, _PAYLOAD[:30], more=True),
    transfer(2, 3, _PAYLOAD[30:], aborted=False),
    _but(credit(1), drain=True, echo=True),
    ["end", {}],
    ["close", {}],
]
_TRANSACTIONS = [
    *_SENDING[:2],
    attach(1, True, "q"),
    credit(1),
    _but(attach(2, False, None), target=make("coordinator")),
    transfer(2, 1, [[0x77, to_value(make("declare"))]]),
    transfer(0, 2, message_10(), state=_within()),
    _settle(0, _within(outcome=make("accepted"))),
    transfer(2, 3, [[0x77, to_value(make("discharge", txn_id=_FIRST_TRANSACTION, fail=False))]]),
    transfer(2, 4, [[0x77, to_value(make("declare"))]]),
    ["detach", {"handle": 2, "closed": True}],
]
_REQUESTS = [
    ("PUT", "/queues/a", {"durable": True, "arguments": dict(LIMITS)}),
    ("PUT", "/exchanges/e", {"type": "headers", "durable": True, "arguments": {}}),
    ("POST", "/bindings", _BINDING),
    ("GET", "/bindings?src=e&dstq=a&key=k", None),
    ("DELETE", "/bindings/src=e;dstq=a;key=k;args=", None),
    ("GET", "/queues/a", None),
    *(("DELETE", path, None) for path in ("/queues/a/messages", "/queues/a", "/exchanges/e")),
]
_MANAGEMENT = [
    _but(attach(0, True, "/management"), name="pair"),
    credit(0),
    _but(attach(1, False, "/management"), name="pair"),
    *(
        transfer(1, number, [[0x73, [7, None, path, method, "$me"]], [0x77, body]], settled=True)
        for number, (method, path, body) in enumerate(_REQUESTS)
    ),
]
_SUBSCRIPTIONS = [
    attach(0, True, "a.#", durable=2, expiry_policy="never", capabilities=["topic"]),
    attach(1, True, "/exchange/amq.topic/s"),
    attach(2, True, "topic://s", capabilities=["shared", "global"]),
    attach(3, True, None, dynamic=True),
    attach(4, False, "/exchange/amq.topic"),
    credit(1),
    transfer(4, 0, message_10()),
    ["detach", {"handle": 0, "closed": False}],
    _but(attach(0, True, None), source=None),
    ["detach", {"handle": 0, "closed": True}],
    attach(5, True, "/queues/q", distribution_mode="copy"),
]
_RESUMING = [
    _exact(0, False, {}),
    *_SENDING[1:],
    ["disposition", {"role": False, "first": 0, "last": 0, "settled": True}],
    ["detach", {"handle": 0, "closed": False}],
    _exact(0, False, {b"1": None, b"2": None}),
    transfer(0, 3, message_10(), resume=True, delivery_tag=b"1"),
    transfer(0, 4, b"", resume=True, delivery_tag=b"2", state=make("accepted")),
    _exact(1, True, {}),
    credit(1),
    ["detach", {"handle": 1, "closed": False}],
    _exact(1, True, _tags(make("accepted"), None)),
    credit(1),
    ["disposition", {"role": True, "first": 3, "last": 9, "state": make("accepted")}],
]
SCENES = [_OUTCOMES, _TRANSACTIONS, _MANAGEMENT, _SUBSCRIPTIONS, _RESUMING]
