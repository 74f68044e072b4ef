"""Checks that two versions of a family work together, and a client stack's additions."""

import datetime
import decimal
import random
import uuid
from pathlib import Path
from typing import Any, Final

from parleymq.embedded import Router
from parleymq.negotiation import Stack
from parleymq.stacks.kit.table import Direction
from parleymq.stacks.smqp.engine import features
from parleymq.stacks.smqp.engine.extensions import own_fields
from parleymq.swiftlets.routing.swiftlet import RoutingSwiftlet

from ..networks import ask_routing, chain, wait_until
from . import samples
from .raw_client import RawClient
from .rig import Rig, bodies, take

_VALUES: Final[dict[str, Any]] = {
    "none": None,
    "yes": True,
    "small": -1,
    "largest": 2**64 - 1,
    "huge": -(2**100),
    "real": 0.1,
    "text": "zürich \U0001f30d\0",
    "bytes": b"\0\xff",
    "when": datetime.datetime(2027, 1, 2, 3, 4, 5, 678901, datetime.UTC),
    "price": decimal.Decimal("19.990"),
    "id": uuid.UUID(int=7),
    "nested": {"list": [1, [2, {"three": None}]], 4: "number as key"},
}
_BODIES: Final = [b"", "", b"\0\xff" * 100_000, "text", [], {}, _VALUES, *_VALUES.values()]
_OPTIONS: Final[dict[str, Any]] = {
    "properties": _VALUES,
    "persistent": False,
    "priority": 7,
    "message_id": uuid.UUID(int=1),
    "correlation_id": b"\xfe",
    "reply_to": "answers",
    "type": "order",
    "content_type": "application/x-order",
    "content_encoding": "identity",
    "app_id": "shop",
    "timestamp": 1_800_000_000.125,
}
_LOST_EXPIRY: Final = "a message lost its expiry: give the table message.ttl_ms"


def between_clients(rig: Rig, other: Stack) -> None:
    for sending, receiving in ((rig.stack, other), (other, rig.stack)):
        queue = f"{rig.queue}-{uuid.uuid4().hex}"
        sender, receiver = rig.connect(stack=sending), rig.connect(stack=receiving)
        assert (sender.version, receiver.version) == (sending.version, receiving.version)
        assert isinstance(sending, features.ClientStack)
        producer = sender.session().producer(queue)
        producer.send_many(_BODIES, ttl=1000, **_OPTIONS)
        producer.send("plain", fields=samples.values(own_fields(sending)))
        consumer = receiver.session().consumer(queue)
        for body in _BODIES:
            message = take(consumer)
            assert repr(message.body) == repr(body)
            assert repr({name: getattr(message, name) for name in _OPTIONS}) == repr(_OPTIONS)
            assert message.expires_at is not None, _LOST_EXPIRY
            assert (message.destination, message.redelivered) == (queue, False)
        plain = take(consumer)
        assert (plain.body, plain.properties, plain.persistent) == ("plain", {}, True)
        assert (plain.priority, plain.expires_at, plain.reply_to) == (None, None, None)


def between_routers(rig: Rig, other: Stack) -> None:
    """Route through three routers: the tested stack, then the lower of the two versions."""
    releases = {"a": rig.stack.version, "b": rig.stack.version, "c": other.version}
    routers = rig.enter_context(chain(releases, plugin=rig.modules))
    sessions = {name: rig.connect(router).session() for name, router in routers.items()}
    subscribers = {name: session.consumer(f"{rig.topic}.*") for name, session in sessions.items()}

    def have_heard() -> bool:
        views = (ask_routing(router, RoutingSwiftlet.routers) for router in routers.values())
        return all(sum(each.subscriptions for each in view) == 2 for view in views)

    wait_until(have_heard, "the routers did not hear of each other's subscriptions")
    for near, far in ("ac", "ca"):
        consumer = sessions[far].consumer(rig.queue)
        sessions[near].producer(f"{rig.queue}@{far}").send_many(range(20), ttl=1000, priority=7)
        assert bodies(consumer, 19) == list(range(19))
        last = take(consumer)
        assert (last.body, last.priority, last.persistent) == (19, 7, True)
        assert last.expires_at is not None, _LOST_EXPIRY
        sessions[near].send(f"{rig.topic}.eu", near)
        assert [take(subscriber).body for subscriber in subscribers.values()] == [near] * 3


def frames_have_behaviour(stack: features.ClientStack) -> None:
    known = features.known_features()
    handled = {need.partition(".")[0] for feature in known for need in feature.needs}
    for frame in stack.table.frames:
        assert frame.name in handled or frame.name in stack.operations, (
            f"nothing handles the frame {frame.name!r}: name its function in operations="
        )


def stored_messages_outlive(rig: Rig, folder: Path) -> None:
    """Check that a stack's own fields survive a restart, and its messages its removal."""
    fields = samples.values(own_fields(rig.table_stack()))
    for number in (1, 2):
        with Router(data=folder, plugin=rig.modules) as router, rig.connect(router) as connection:
            connection.session().send(rig.queue, number, fields=fields)
            assert take(connection.session().consumer(rig.queue)).fields == fields
    origin = rig.registry.origin(rig.stack)
    others = [s for s in rig.registry.stacks(features.FAMILY) if rig.registry.origin(s) != origin]
    with (
        Router(data=folder, disable_plugin=[origin]) as router,
        rig.connect(router, others[0]) as connection,
    ):
        assert bodies(connection.session().consumer(rig.queue), 2) == [1, 2]


def bad_input_ends_one_connection(rig: Rig) -> None:
    stack, bystander = rig.table_stack(), rig.session()
    inputs = [b"\xff" * 4, b"\0\0\0\x20" + random.Random(stack.version).randbytes(32)]
    inputs += [
        samples.encoded(stack, frame)
        for frame in stack.table.frames
        if frame.direction is Direction.DOWN
    ]
    for data in inputs:
        with RawClient(rig.router.port, stack) as client:
            client.log_in()
            client.write(data)
            assert client.expect("closed").fields["code"] in ("protocol-error", "limit-exceeded")
    bystander.send(rig.queue, "unharmed")
    assert take(bystander.consumer(rig.queue)).body == "unharmed"
