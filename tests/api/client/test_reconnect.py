"""A proxy breaks the connection at chosen moments. The router keeps running."""

import contextlib

import pytest

import parleymq
from parleymq.stacks.smqp.engine import features
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from testbed.proxy import DOWN, UP, Proxy
from testbed.stacks import CLIENT_STACKS
from testbed.waiting import eventually
from tests.support.clients import PATIENCE, bodies, take, waiting

reconnects = pytest.mark.needs(features.RECONNECT)


@pytest.fixture
def fragile(dial, proxy, stack):
    return dial(proxy.url, version=stack.version)


@contextlib.contextmanager
def outage(proxy, connection):
    proxy.refusing = True
    proxy.cut()
    proxy.resume()
    eventually(lambda: not connection.connected)
    yield
    proxy.refusing = False
    eventually(lambda: connection.connected)


def has_queue(router, name):
    return router.call(lambda kernel: name in kernel.get(QueuesSwiftlet).host("/").queues)


@reconnects
@pytest.mark.parametrize("lost", [UP, DOWN])
def test_a_send_is_stored_once_whichever_way_was_lost(fragile, proxy, session, queue, lost):
    producer = fragile.session().producer(queue)
    proxy.cut_after(1, lost)
    producer.send("once")
    producer.send("next")
    assert waiting(session, queue) == ["once", "next"]
    assert len(proxy.conversations) == 2


@reconnects
def test_a_refusal_that_was_lost_is_repeated(fragile, proxy, session, queue):
    producer = fragile.session().producer(queue)
    proxy.cut_after(1, DOWN)
    with pytest.raises(parleymq.PreconditionFailed, match="1 of 3 messages were refused"):
        producer.send_many(["a", parleymq.Outgoing("bad", properties={1: 2}), "b"])
    producer.send("c")
    assert waiting(session, queue) == ["a", "b", "c"]


@reconnects
def test_the_old_connection_is_fenced(dial, stack, shared_router, session, queue, background):
    with Proxy(shared_router.port) as slow:
        hosts = f"127.0.0.1:{slow.port},127.0.0.1:{shared_router.port}"
        producer = dial(f"smqp://{hosts}", version=stack.version).session().producer(queue)
        (old,) = slow.conversations
        slow.refusing = True
        slow.stall()
        sending = background(producer.send, "once")
        # Only the client learns of the break. What it had sent reaches the router afterwards.
        old.sockets[0].shutdown(1)
        sending.result(PATIENCE)
        slow.resume()
        assert old.ended.wait(PATIENCE)
    producer.send("next")
    assert waiting(session, queue) == ["once", "next"]


@reconnects
def test_a_consumer_carries_on_and_a_stale_ack_settles_nothing(fragile, proxy, session, queue):
    session.producer(queue).send_many(range(3))
    consumer = fragile.session().consumer(queue, prefetch=10)
    stale = take(consumer, 2)
    with outage(proxy, fragile):
        stale[0].ack()
    again = take(consumer, 3)
    assert [(m.body, m.redelivered) for m in again[:2]] == [(0, True), (1, True)]
    stale[1].ack()
    again[2].ack()
    consumer.close()
    assert waiting(session, queue) == [0, 1]


@reconnects
def test_subscriptions_and_temporaries_miss_nothing(fragile, proxy, session, topic, queue):
    own = fragile.session()
    temporaries = [own.temporary_queue(), own.temporary_topic()]
    consumers = [own.consumer(name) for name in temporaries]
    consumers += [own.consumer(topic, no_local=True), own.consumer(topic, durable=queue)]
    with outage(proxy, fragile):
        for name in (*temporaries, topic):
            session.send(name, "meanwhile")
    assert [consumer.receive(PATIENCE).body for consumer in consumers] == ["meanwhile"] * 4
    own.send(topic, "own")
    session.send(topic, "other")
    assert consumers[2].receive(PATIENCE).body == "other"


@reconnects
@pytest.mark.parametrize("lost", [UP, DOWN])
def test_each_request_survives_a_break(fragile, proxy, session, topic, queue, lost):
    def broken(call, *arguments, **options):
        fragile.session()
        proxy.cut_after(1, lost)
        return call(*arguments, **options)

    own = broken(fragile.session)
    temporary = broken(own.temporary_queue)
    consumer = broken(own.consumer, topic, durable=queue)
    broken(own.producer, topic).send("one")
    take(consumer, 1)
    broken(own.recover)
    assert consumer.receive(PATIENCE).redelivered
    broken(consumer.close)
    broken(own.unsubscribe, queue)
    broken(own.delete_temporary, temporary)
    with pytest.raises(parleymq.NotFound):
        session.send(temporary, "gone")


@reconnects
def test_a_request_gets_the_reply_that_came_meanwhile(fragile, proxy, session, queue, background):
    asking = background(fragile.session().request, queue, "ask")
    request = session.consumer(queue).receive(PATIENCE)
    with outage(proxy, fragile):
        assert request.reply("answer")
    assert asking.result(PATIENCE).body == "answer"


@reconnects
@pytest.mark.parametrize("lost", [UP, DOWN])
def test_a_transaction_that_only_sends_carries_on(fragile, proxy, session, queue, lost):
    transacted = fragile.session(transacted=True)
    transacted.send(queue, 1)
    proxy.cut()
    transacted.send(f"{queue}-b", 2)
    proxy.cut_after(1, lost)
    transacted.commit()
    assert (waiting(session, queue), waiting(session, f"{queue}-b")) == ([1], [2])


@reconnects
@pytest.mark.parametrize("lost", ["before", UP, DOWN])
def test_a_commit_with_receipts_has_a_known_outcome(fragile, proxy, session, queue, lost):
    session.send(queue, "in")
    transacted = fragile.session(transacted=True)
    consumer = transacted.consumer(queue)
    transacted.send(f"{queue}-out", take(consumer, 1)[0].body)
    if lost == "before":
        proxy.cut()
    else:
        proxy.cut_after(1, lost)
    if lost != DOWN:
        with pytest.raises(parleymq.RolledBack):
            transacted.commit()
        assert waiting(session, f"{queue}-out") == []
        transacted.send(f"{queue}-out", take(consumer, 1)[0].body)
    transacted.commit()
    fragile.close()
    assert (waiting(session, queue), waiting(session, f"{queue}-out")) == ([], ["in"])


@reconnects
def test_a_browser_says_that_it_lost_its_place(fragile, proxy, session, queue):
    session.producer(queue).send_many(range(10))
    browser = fragile.session().browse(queue)
    proxy.cut()
    with pytest.raises(parleymq.ConnectionLost, match="browse again"):
        list(browser)


@reconnects
def test_closing_does_not_wait_for_a_reconnect(fragile, proxy, queue):
    session = fragile.session()
    opened = [session.producer(queue), session.consumer(queue), session, fragile]
    proxy.refusing = True
    proxy.cut()
    for each in opened:
        each.close()
    assert not fragile.connected


@pytest.mark.lacks(features.RECONNECT)
def test_an_older_stack_raises_a_connection_error(fragile, proxy, queue):
    session = fragile.session()
    producer, consumer = session.producer(queue), session.consumer(f"{queue}-b")
    proxy.cut_after(1, DOWN)
    with pytest.raises(parleymq.OutcomeUnknown, match="lacks the feature 'reconnect'"):
        producer.send("perhaps")
    with pytest.raises(ConnectionError, match="lacks the feature 'reconnect'"):
        consumer.receive(PATIENCE)
    assert len(proxy.conversations) == 1


def test_without_reconnect_the_router_keeps_nothing(shared_router, dial, proxy):
    session = dial(proxy.url, reconnect=False).session()
    temporary = session.temporary_queue()
    consumer = session.consumer(temporary)
    proxy.cut()
    with pytest.raises(parleymq.ConnectionLost):
        consumer.receive(PATIENCE)
    eventually(lambda: not has_queue(shared_router, temporary))


def test_a_silent_router_is_given_up_for_the_next_host(shared_router, dial, proxy, queue):
    hosts = f"127.0.0.1:{proxy.port},127.0.0.1:{shared_router.port}"
    session = dial(f"smqp://{hosts}?heartbeat=1").session()
    producer = session.producer(queue)
    proxy.refusing = True
    proxy.stall(DOWN)
    producer.send("once")
    assert waiting(session, queue) == ["once"]


def test_past_the_window_the_outcome_is_unknown(dial, queue, background):
    with parleymq.Router(jms_reconnect_window_ms=100) as router, Proxy(router.port) as proxy:
        connection = dial(proxy.url)
        session, transacted = connection.session(), connection.session(transacted=True)
        temporary, producer = session.temporary_queue(), session.producer(queue)
        transacted.send(queue, "committed")
        watcher = dial(router.url).session().consumer(queue)
        proxy.stall(DOWN)
        calls = [background(producer.send, "sent"), background(transacted.commit)]
        take(watcher, 2)
        proxy.refusing = True
        proxy.cut()
        for call in calls:
            with pytest.raises(parleymq.OutcomeUnknown, match=r"0.1 s of reconnecting failed"):
                call.result(PATIENCE)
        with pytest.raises(parleymq.ConnectionLost):
            producer.send("too late")
        eventually(lambda: not has_queue(router, temporary))


def test_a_client_that_tries_for_longer_is_told_and_carries_on(dial, queue, background):
    with parleymq.Router(jms_reconnect_window_ms=50) as router, Proxy(router.port) as proxy:
        connection = dial(proxy.url, reconnect=PATIENCE)
        session = connection.session()
        temporary, producer = session.temporary_queue(), session.producer(queue)
        watcher = dial(router.url).session().consumer(queue)
        proxy.stall(DOWN)
        sending = background(producer.send, "perhaps")
        take(watcher, 1)
        with outage(proxy, connection):
            eventually(lambda: not has_queue(router, temporary))
        with pytest.raises(parleymq.OutcomeUnknown, match="no record"):
            sending.result(PATIENCE)
        producer.send("after")
        assert watcher.receive(PATIENCE).body == "after"
        assert has_queue(router, temporary)


def test_a_router_that_missed_a_connection_does_not_vouch_for_it(
    shared_router, router, dial, proxy, queue, background
):
    connection = dial(proxy.url)
    producer = connection.session().producer(queue)
    with outage(proxy, connection):
        proxy.target_port = router.port
    producer.send("elsewhere")
    watcher = dial(router.url).session().consumer(queue)
    proxy.stall(DOWN)
    sending = background(producer.send, "not to be sent twice")
    take(watcher, 2)
    with outage(proxy, connection):
        proxy.target_port = shared_router.port
    with pytest.raises(parleymq.OutcomeUnknown):
        sending.result(PATIENCE)
    assert waiting(connection.session(), queue) == []


def test_a_reconnect_may_land_on_another_version(dial, tmp_path, queue, topic, background):
    oldest = next(stack for stack in CLIENT_STACKS if features.RECONNECT in stack.features)
    with parleymq.Router(data=tmp_path) as new, Proxy(new.port) as proxy:
        connection = dial(proxy.url)
        session = connection.session()
        producer, consumer = session.producer(queue), session.consumer(queue)
        shared = session.consumer(topic, shared="workers")
        proxy.stall(UP)
        added = []
        messages = ["before", parleymq.Outgoing("delayed", delay=1000), "after"]
        sending = background(producer.send_many, _noting(messages, added))
        eventually(lambda: added)
        new.stop()
        with parleymq.Router(data=tmp_path, release=oldest.version) as old:
            with outage(proxy, connection):
                proxy.target_port = old.port
            assert connection.version == oldest.version
            with pytest.raises(parleymq.Unsupported, match=r"1 of 3 .* 'delayed delivery'"):
                sending.result(PATIENCE)
            assert bodies(take(consumer, 2)) == ["before", "after"]
            with pytest.raises(parleymq.Unsupported, match="shared subscriptions"):
                shared.receive(PATIENCE)


def _noting(items, ended):
    yield from items
    ended.append(True)
