"""What an active delivered comes again as redelivered, though no standby learnt of it."""

import contextlib

import parleymq
from parleymq.admin import Admin
from testbed import amqp091
from testbed.processes import RouterProcess
from testbed.waiting import eventually


def test_a_message_from_another_router(new_group, tmp_path):
    group = new_group("--name", "far", "--ha-min-copies", 1, proxied=True).grow_to(2)
    active, (standby,) = group.active(), group.standbys()
    with (
        RouterProcess(tmp_path / "near", "--name", "near", "--connect", group.url) as near,
        parleymq.connect(near.url) as connection,
    ):
        session = connection.session()

        def producer_or_none():
            with contextlib.suppress(parleymq.NotFound):
                return session.producer("orders@far")

        producer = eventually(producer_or_none)
        with amqp091.connect(active.port) as peer:
            peer.consume(peer.queue("orders"))
            # Without etcd, the active cannot take the standby out of the in-sync set.
            active.to_etcd.stall()
            active.from_peers.stall()
            producer.send("twice")
            assert not peer.next().method.redelivered
            active.kill()
            active.from_peers.cut()
        assert group.active() is standby
        with Admin(standby.url) as admin:
            eventually(lambda: admin.get("/queues/orders")["ready"])
        # The flag must be on disk with it, as it is for a message that waits behind a backlog.
        standby.stop()
        standby.start()
        with amqp091.connect(group.active().port) as peer:
            assert peer.take("orders").method.redelivered


def test_an_old_message_after_a_handover_to_an_active_that_nobody_reached(new_group):
    group = new_group(proxied=True).grow_to(3)
    first, others = group.active(), group.standbys()
    with parleymq.connect(first.url) as connection:
        connection.session().send("orders", "twice")
    for member in others:
        member.from_peers.refusing = True
    first.stop()
    second = group.active()
    with amqp091.connect(second.port) as peer:
        assert not peer.take("orders", no_ack=False).method.redelivered
        second.kill()
    with amqp091.connect(group.active().port) as peer:
        assert peer.take("orders").method.redelivered
