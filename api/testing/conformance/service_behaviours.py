"""What each feature of a naming or management stack must do."""

import contextlib
from collections.abc import Callable

import pytest

from parleymq.admin import Admin
from parleymq.naming import Context
from parleymq.stacks.kit.jndi import features as jndi
from parleymq.stacks.kit.mgmt import features as mgmt
from parleymq.stacks.kit.table import Feature
from parleymq.stacks.model.errors import NotFound

from ..networks import chain
from .rig import Rig


def _context(rig: Rig) -> Context:
    context = rig.enter_context(Context(rig.router.url, **rig.options()))
    assert context.jndi_version() == rig.stack.version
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


BEHAVIOURS: dict[Feature, Callable[[Rig], None]] = {
    jndi.LOOKUP: lookup,
    jndi.LIST: listing,
    jndi.BIND: bind,
    jndi.UNBIND: unbind,
    mgmt.REQUESTS: requests,
    mgmt.RELAY: relay,
    mgmt.PUSHED_UPDATES: pushed_updates,
}
