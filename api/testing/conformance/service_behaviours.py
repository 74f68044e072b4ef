"""What each feature of a naming or management stack must do."""

import contextlib
from collections.abc import Callable

import pytest

from parleymq.admin import Admin
from parleymq.naming import Context, Factory
from parleymq.negotiation import Stack
from parleymq.stacks.jndi.engine import features as jndi
from parleymq.stacks.kit.table import Feature, TableStack
from parleymq.stacks.mgmt.engine import features as mgmt
from parleymq.stacks.model.errors import NotFound

from ..networks import chain
from .rig import Rig


def _context(rig: Rig, stack: Stack | None = None) -> Context:
    context = rig.enter_context(Context(rig.router.url, **rig.options(stack)))
    assert context.jndi_version() == (stack or rig.stack).version
    return context


def lookup(rig: Rig) -> None:
    rig.session().send(rig.queue, "makes the queue")
    context = _context(rig)
    assert context.lookup(rig.queue) == rig.queue
    with context.lookup("ConnectionFactory").connect() as connection:
        assert connection.connected


def listing(rig: Rig) -> None:
    rig.session().send(rig.queue, "makes the queue")
    assert [binding.name for binding in _context(rig).list(rig.queue)] == [rig.queue]


def bind(rig: Rig) -> None:
    context = _context(rig)
    context.bind(rig.queue, rig.topic)
    assert context.lookup(rig.queue) == rig.topic


def unbind(rig: Rig) -> None:
    context = _context(rig)
    context.bind(rig.queue, rig.topic)
    context.unbind(rig.queue)
    with pytest.raises(NotFound):
        context.lookup(rig.queue)


def requests(rig: Rig) -> None:
    with Admin(rig.router.url, **rig.options()) as admin:
        assert admin.version == rig.stack.version
        admin.create(f"/queues/{rig.queue}")
        assert [row["name"] for row in admin.list("/queues", match=rig.queue)] == [rig.queue]
        with pytest.raises(NotFound):
            admin.get("/queues/absent")


def relay(rig: Rig) -> None:
    routers = rig.enter_context(chain({"near": 0, "far": 0}, plugin=rig.modules))
    rig.connect(routers["far"]).session().send(rig.queue, "makes the queue")
    with Admin(routers["near"].url, **rig.options()) as admin:
        assert admin.router("far").get(f"/queues/{rig.queue}")["name"] == rig.queue


def pushed_updates(rig: Rig) -> None:
    admin = rig.enter_context(Admin(rig.router.url, **rig.options()))
    watch = admin.watch("/queues", match=rig.queue, interval=0.1, push=True)
    updates = rig.enter_context(contextlib.closing(watch))
    first = next(updates)
    rig.session().send(rig.queue, "makes the queue")
    assert rig.queue not in repr(first)
    assert rig.queue in repr(next(updates))


def between_contexts(rig: Rig, other: Stack) -> None:
    """Bind with one version and look up with the other. A third binds if one cannot."""
    able = [s for s in rig.registry.stacks(jndi.FAMILY, TableStack) if jndi.BIND in s.features]
    for number, (writing, reading) in enumerate(((rig.stack, other), (other, rig.stack))):
        writer = _context(rig, writing if writing in able else able[0])
        reader, name = _context(rig, reading), f"{rig.queue}/{number}"
        writer.bind(f"{name}/topic", rig.topic)
        writer.bind(f"{name}/factory", Factory())
        assert reader.lookup(f"{name}/topic") == rig.topic
        with reader.lookup(f"{name}/factory").connect() as connection:
            assert connection.connected


def between_admins(rig: Rig, other: Stack) -> None:
    """Create a queue with one version, and read and delete it with the other."""
    for number, pair in enumerate(((rig.stack, other), (other, rig.stack))):
        one, two = (rig.enter_context(Admin(rig.router.url, **rig.options(s))) for s in pair)
        assert [one.version, two.version] == [stack.version for stack in pair]
        path = f"/queues/{rig.queue}-{number}"
        one.create(path, max_length=7)
        assert two.get(path) == one.get(path)
        two.delete(path)
        with pytest.raises(NotFound):
            one.get(path)


BEHAVIOURS: dict[Feature, Callable[[Rig], None]] = {
    jndi.LOOKUP: lookup,
    jndi.LIST: listing,
    jndi.BIND: bind,
    jndi.UNBIND: unbind,
    mgmt.REQUESTS: requests,
    mgmt.RELAY: relay,
    mgmt.PUSHED_UPDATES: pushed_updates,
}
