"""Topic permissions hold when rights or rules are changed one step at a time."""

import pika
import pytest

import parleymq
from parleymq.admin import Admin
from testbed.managing import names, url_of

ALLOWED = {"dead-letter-exchange": "amq.topic", "dead-letter-routing-key": "ann.dead"}


@pytest.fixture
def ann(router, admin):
    admin.create("/users/root", password="pw", tags=["administrator"])
    admin.create("/users/ann", password="pw", tags=["policymaker", "impersonator"])
    admin.create("/permissions/ann", configure="^q$", write="^q$|topic|subscription", read=".*")
    admin.create("/topic_permissions/ann/amq.topic", write="^ann", read="^ann")
    with Admin(url_of(router, "ann", "pw")) as tenant:
        yield tenant


def test_an_allowed_dead_letter_key_cannot_be_taken_away_from_its_exchange(ann):
    ann.create("/queues/q", dead_letter_exchange="amq.topic", dead_letter_key="ann.dead")
    with pytest.raises(parleymq.AccessRefused, match="topic '#'"):
        ann.set("/queues/q", dead_letter_key=None)
    ann.set("/queues/q", dead_letter_exchange=None, dead_letter_key=None)


def test_a_foreign_dead_letter_key_cannot_wait_for_a_policys_exchange(ann):
    with pytest.raises(parleymq.AccessRefused, match="topic 'bob'"):
        ann.create("/queues/q", dead_letter_key="bob")
    ann.create("/queues/q", dead_letter_exchange="q", dead_letter_key="bob")
    ann.create("/policies/p", pattern="^q$", definition=ALLOWED)
    with pytest.raises(parleymq.AccessRefused, match="topic 'bob'"):
        ann.set("/queues/q", dead_letter_exchange=None)
    ann.set("/queues/q", dead_letter_exchange=None, dead_letter_key="ann.other")


def test_a_forged_dead_letter_is_not_requeued_into_a_subscription(router, admin, ann):
    with parleymq.connect(url_of(router, "root", "pw")) as connection:
        connection.session().consumer("topic:bob")
        (subscription,) = names(admin.list("/queues"))
        ann.create("/queues/q")
        death = {"queue": subscription, "exchange": "amq.topic", "routing-keys": ["bob"]}
        with pika.BlockingConnection(pika.URLParameters(url_of(router, "ann", "pw", "amqp"))) as c:
            c.channel().basic_publish(
                "", "q", b"", pika.BasicProperties(headers={"x-death": [death]})
            )
        assert ann.run("/queues/q", "requeue") == {"requeued": 0, "left": 1}


@pytest.mark.parametrize(
    "change",
    [
        lambda admin: admin.delete("/topic_permissions/ann/amq.topic"),
        lambda admin: admin.set("/users/ann", tags=["policymaker"]),
    ],
)
def test_no_connection_keeps_what_it_has_cached_under_earlier_rights(router, admin, ann, change):
    connection = pika.BlockingConnection(pika.URLParameters(url_of(router, "ann", "pw", "amqp")))
    channel = connection.channel()
    channel.confirm_delivery()
    channel.basic_publish("amq.topic", "ann", b"", pika.BasicProperties(user_id="bob"))
    change(admin)
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker):
        channel.basic_publish("amq.topic", "bob", b"", pika.BasicProperties(user_id="bob"))
