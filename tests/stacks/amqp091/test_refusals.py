"""Each refusal has RabbitMQ's code, and closes a channel or the connection as RabbitMQ does."""

import pytest
from pika.spec import Access, Basic, Channel, Confirm, Connection, Exchange, Queue, Tx

from testbed.amqp091 import refusal_of

REPLY_TO = "amq.rabbitmq.reply-to"
STREAM = {"x-queue-type": "stream"}
QUORUM = {"x-queue-type": "quorum"}


def calls(*methods, channel=None):
    return lambda peer: [peer.call(method, channel) for method in methods]


def sends(*methods):
    return lambda peer: [peer.send(method) for method in methods]


def publish(**options):
    return lambda peer: peer.publish(**options)


def queue(name="new", arguments=None, **flags):
    return lambda peer: peer.queue(name, arguments, **flags)


def exchange(name="x", kind="direct", arguments=None, **flags):
    return lambda peer: peer.exchange(name, kind, arguments, **flags)


def steps(*actions):
    return lambda peer: [action(peer) for action in actions]


def consume(name="q", **options):
    return calls(Basic.Consume(queue=name, **options))


def bind(name="q", source="x", key="", arguments=None):
    return lambda peer: peer.bind(name, source, key, arguments)


# The queue `q` holds one message, and is bound to the direct exchange `x`.
CASES = {
    None: {
        "delete a missing queue": calls(Queue.Delete(queue="missing")),
        "delete a missing exchange": calls(Exchange.Delete(exchange="missing")),
        "unbind a missing binding": calls(Queue.Unbind(queue="q", exchange="x", routing_key="no")),
        "unbind a missing queue": calls(Queue.Unbind(queue="missing", exchange="x")),
        "unbind a missing exchange": calls(Exchange.Unbind(destination="missing", source="x")),
        "cancel a missing consumer": calls(Basic.Cancel("missing")),
        "acknowledge all of nothing": sends(Basic.Ack(0, multiple=True)),
        "redeclare a built-in exchange": lambda peer: peer.call(
            Exchange.Declare(exchange="amq.topic", type="topic", durable=True)
        ),
        "an argument of the application": queue("q", {"x-mine": 1, "mine": 2}),
        "the default type by name": queue("q", {"x-queue-type": "classic"}),
        "a transient queue": queue("celery@host.pidbox", durable=False),
        "a lazy queue": queue("new", {"x-queue-mode": "lazy", "x-queue-version": 2}),
        "placement": queue("new", QUORUM | {"x-quorum-initial-group-size": 1}),
        "an expiration with a sign": publish(expiration="+5000"),
        "an access request": calls(Access.Request()),
        "flow on": calls(Channel.Flow(True)),
        "select twice": calls(Confirm.Select(), Confirm.Select()),
        "a new consumer timeout": queue("q", {"x-consumer-timeout": 600_000}),
        "a new secret": calls(Connection.UpdateSecret("guest", "test"), channel=0),
        "no waiting": sends(
            Exchange.Declare(exchange="x", durable=True, nowait=True),
            Queue.Declare(queue="q", durable=True, nowait=True),
            Queue.Bind(queue="q", exchange="x", nowait=True),
            Exchange.Bind(destination="x", source="x", nowait=True),
            Exchange.Unbind(destination="x", source="x", nowait=True),
            Queue.Purge(queue="q", nowait=True),
            Basic.Consume(queue="q", consumer_tag="c", nowait=True),
            Basic.Cancel("c", nowait=True),
            Confirm.Select(nowait=True),
            Queue.Delete(queue="q", nowait=True),
            Exchange.Delete(exchange="x", nowait=True),
        ),
    },
    ("channel", 403): {
        "a reserved queue name": queue("amq.mine"),
        "the only one of single active consumers": steps(
            queue("new", {"x-single-active-consumer": True}), consume("new", exclusive=True)
        ),
        "a reserved exchange name": exchange("amq.mine"),
        "declare the default exchange": exchange(""),
        "delete the default exchange": calls(Exchange.Delete(exchange="")),
        "delete a built-in exchange": calls(Exchange.Delete(exchange="amq.direct")),
        "bind the default exchange": bind(source=""),
        "bind to the default exchange": calls(Exchange.Bind(destination="", source="x")),
        "publish to an internal exchange": steps(
            exchange("inner", internal=True), publish(exchange="inner")
        ),
    },
    ("channel", 404): {
        "inspect a queue": calls(Queue.Declare(queue="missing", passive=True)),
        "inspect an exchange": calls(Exchange.Declare(exchange="missing", passive=True)),
        "get": calls(Basic.Get(queue="missing")),
        "consume": consume("missing"),
        "purge": calls(Queue.Purge(queue="missing")),
        "bind a queue": bind("missing"),
        "bind an exchange": bind(source="missing"),
        "publish": publish(exchange="missing"),
        "publish after a delete": steps(
            publish(exchange="x"), calls(Exchange.Delete(exchange="x")), publish(exchange="x")
        ),
        "no current queue": steps(lambda peer: peer.reopen(), calls(Basic.Get(queue=""))),
    },
    ("channel", 405): {
        "make a queue exclusive": queue("q", exclusive=True),
        "share an exclusive queue": steps(queue(exclusive=True), queue()),
    },
    ("channel", 406): {
        "another durability": queue("q", durable=False),
        "another auto-delete": queue("q", auto_delete=True),
        "another ttl": queue("q", {"x-message-ttl": 1}),
        "another queue type": queue("q", QUORUM),
        "another exchange type": exchange(kind="topic"),
        "another exchange durability": exchange(durable=False),
        "another alternate": exchange(arguments={"alternate-exchange": "y"}),
        "an unknown exchange type": exchange("new", "unknown"),
        "an alternate that is no name": exchange("new", arguments={"alternate-exchange": 1}),
        "a negative ttl": queue("new", {"x-message-ttl": -1}),
        "a ttl as text": queue("new", {"x-message-ttl": "1"}),
        "expiry at once": queue("new", {"x-expires": 0}),
        "an unknown overflow": queue("new", {"x-overflow": "other"}),
        "an unknown queue type": queue("new", {"x-queue-type": "other"}),
        "too many priorities": queue("new", {"x-max-priority": 256}),
        "a dead-letter key alone": queue("new", {"x-dead-letter-routing-key": "k"}),
        "priorities on a quorum queue": queue("new", QUORUM | {"x-max-priority": 5}),
        "a stream's offset": consume(arguments={"x-stream-offset": 1}),
        "a transient stream": queue("new", STREAM, durable=False),
        "a stream's age without a unit": queue("new", STREAM | {"x-max-age": "7"}),
        "a stream without a prefetch": steps(queue("s", STREAM), calls(Basic.Consume(queue="s"))),
        "a transient quorum queue": queue("new", QUORUM, durable=False),
        "an exclusive quorum queue": queue("new", QUORUM, exclusive=True),
        "delete a queue with messages": calls(Queue.Delete(queue="q", if_empty=True)),
        "delete a used queue": steps(consume(), calls(Queue.Delete(queue="q", if_unused=True))),
        "delete a used exchange": calls(Exchange.Delete(exchange="x", if_unused=True)),
        "an unknown match": bind(source="amq.headers", arguments={"x-match": "some"}),
        "a weight that is no number": steps(
            exchange("h", "x-consistent-hash"), bind("q", "h", "a")
        ),
        "an unknown tag": sends(Basic.Ack(5)),
        "an unknown range": sends(Basic.Ack(5, multiple=True)),
        "reject an unknown tag": sends(Basic.Reject(5)),
        "acknowledge twice": steps(calls(Basic.Get(queue="q")), sends(Basic.Ack(1), Basic.Ack(1))),
        "acknowledge needlessly": steps(lambda peer: peer.get(), sends(Basic.Ack(1))),
        "another user": publish(user_id="other"),
        "an expiration that is no number": publish(expiration="soon"),
        "a negative expiration": publish(expiration="-1"),
        "a CC that is no list": publish(headers={"CC": "q"}),
        "a consumer priority as text": consume(arguments={"x-priority": "1"}),
        "commit without a transaction": calls(Tx.Commit()),
        "roll back without a transaction": calls(Tx.Rollback()),
        "confirms in a transaction": calls(Tx.Select(), Confirm.Select()),
        "a transaction with confirms": calls(Confirm.Select(), Tx.Select()),
        "a reply without its consumer": publish(reply_to=REPLY_TO),
        "replies to acknowledge": consume(REPLY_TO),
        "two reply consumers": steps(*[consume(REPLY_TO, no_ack=True)] * 2),
    },
    ("connection", 504): {
        "close a closed channel": calls(Channel.Close(200, "", 0, 0), channel=9),
        "open a channel twice": calls(Channel.Open()),
        "a channel that is not open": calls(Basic.Qos(), channel=9),
        "a channel's method on channel 0": calls(Basic.Qos(), channel=0),
    },
    ("connection", 530): {
        "a tag in use": steps(*[consume(consumer_tag="c")] * 2),
    },
    ("connection", 540): {
        "prefetch by size": calls(Basic.Qos(prefetch_size=1)),
        "recover to the same consumer": calls(Basic.Recover(requeue=False)),
        "a get from a stream": steps(queue("s", STREAM), calls(Basic.Get(queue="s"))),
        "a purge of a stream": steps(queue("s", STREAM), calls(Queue.Purge(queue="s"))),
        "flow off": calls(Channel.Flow(False)),
    },
}


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        pytest.param(action, expected, id=name)
        for expected, actions in CASES.items()
        for name, action in actions.items()
    ],
)
def test_outcome(peer, action, expected):
    peer.bind(peer.queue(), peer.exchange())
    peer.publish()
    peer.await_depth(1)
    assert refusal_of(steps(action, lambda peer: peer.sync()), peer) == expected
