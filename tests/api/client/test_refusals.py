import socket

import pytest

import parleymq
from parleymq.stacks.smqp.engine import features
from testbed.stacks import CLIENT_STACKS
from tests.support.clients import PATIENCE, take

USES = {
    features.DELIVERY_COUNT: lambda connection, session, message: message.delivery_count,
    features.REJECT: lambda connection, session, message: message.reject("why"),
    features.ROUTER_IDENTITY: lambda connection, session, message: connection.router,
    features.NO_ACKNOWLEDGEMENT: lambda _, session, __: session.consumer("q", acknowledge="none"),
    features.DELAY: lambda _, session, __: session.send("q", "later", delay=1),
    features.SHARED_SUBSCRIPTIONS: lambda _, session, __: session.consumer("topic:t", shared="s"),
}


def test_what_a_stack_lacks_is_named_with_the_version_that_has_it(
    stack, connection, session, queue
):
    session.send(queue, "one")
    (message,) = take(session.consumer(queue), 1)
    for feature, use in USES.items():
        if feature not in stack.features:
            first = next(other.name for other in CLIENT_STACKS if feature in other.features)
            with pytest.raises(parleymq.Unsupported, match=f"{feature.name}.* came with {first}"):
                use(connection, session, message)
    message.ack()


@pytest.mark.needs(features.ROUTER_IDENTITY)
def test_the_router_gives_its_name_and_release(connection):
    assert (connection.router, connection.release) == ("router1", CLIENT_STACKS[-1].version)


def test_a_mistake_is_named_and_leaves_the_connection_usable(shared_router, dial, queue):
    connection = dial(shared_router.url)
    session, transacted = connection.session(), connection.session(transacted=True)
    refused = parleymq.PreconditionFailed
    mistakes = [
        (TypeError, "text|str", lambda: session.producer(None)),
        (TypeError, "text|str", lambda: session.consumer(7)),
        (TypeError, "must be text", lambda: session.consumer("topic:t", durable=True)),
        (TypeError, "unknown option 'selecter'", lambda: session.consumer(queue, selecter="a")),
        (TypeError, "unknown option 'prio'", lambda: session.send(queue, 1, prio=1)),
        (TypeError, "use send", lambda: session.producer(queue).send_many("text")),
        (TypeError, "sets reply_to", lambda: session.request(queue, 1, reply_to="r")),
        (UnicodeError, "surrogates", lambda: session.consumer("\ud800")),
        (ValueError, "prefetch", lambda: session.consumer(queue, prefetch=0)),
        (ValueError, "acknowledge must be", lambda: connection.session(acknowledge="manual")),
        (ValueError, "takes no mode", lambda: transacted.consumer(queue, acknowledge="auto")),
        (ValueError, "a name", lambda: session.consumer("topic:t", shared=True)),
        (ValueError, "one name", lambda: session.consumer("topic:t", durable="a", shared="b")),
        (ValueError, "timeout", lambda: session.request(queue, 1, timeout=0)),
        (refused, "not transacted", session.commit),
        (refused, "not transacted", session.rollback),
        (refused, "rollback in place", transacted.recover),
        (refused, "hold the request", lambda: transacted.request(queue, 1)),
        (refused, "for topics", lambda: session.consumer(queue, durable="d")),
        (refused, "no name", lambda: session.producer("")),
        (refused, "not a temporary", lambda: session.delete_temporary(queue)),
        (parleymq.Unsupported, "cannot be browsed", lambda: session.browse("topic:t")),
        (parleymq.LimitExceeded, "over the limit", lambda: session.producer("q" * 256)),
    ]
    for kind, words, mistake in mistakes:
        with pytest.raises(kind, match=words):
            mistake()
    session.send(queue, "still here")
    message = session.consumer(queue).receive(PATIENCE)
    with pytest.raises(refused, match="no reply_to"):
        message.reply("to whom")
    session.close()
    with pytest.raises(refused, match="closed"):
        session.send(queue, "late")
    connection.close()
    with pytest.raises(parleymq.ConnectionLost, match="the connection is closed"):
        connection.session()


def test_send_many_says_how_many_were_refused(session, queue):
    bad = parleymq.Outgoing("bad", properties={1: 2})
    with pytest.raises(parleymq.PreconditionFailed, match="1 of 3 messages were refused"):
        session.producer(queue).send_many(["a", bad, "b"])


def test_a_session_sends_to_more_destinations_than_it_keeps_producers_for(
    shared_router, dial, topic
):
    session = dial(shared_router.url).session()
    consumer = session.consumer(f"{topic}.*")
    for n in [*range(300), 0]:
        session.send(f"{topic}.{n}", n, persistent=False)
    assert [message.body for message in take(consumer, 301)] == [*range(300), 0]


def test_the_first_connection_tries_each_host_once(shared_router, dial):
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))
        hosts = [f"127.0.0.1:{each.getsockname()[1]}" for each in (closed, silent)]
        with pytest.raises(parleymq.ConnectionLost, match=f"{hosts[0]}: .*{hosts[1]}: no answer"):
            dial(f"smqp://{','.join(hosts)}", timeout=0.1)
        assert dial(f"smqp://{hosts[0]},127.0.0.1:{shared_router.port}").connected


def test_a_wrong_password_is_not_tried_again(proxy, dial):
    with pytest.raises(parleymq.AccessRefused):
        dial(f"smqp://guest:wrong@127.0.0.1:{proxy.port},127.0.0.1:{proxy.port}")
    assert len(proxy.conversations) == 1
