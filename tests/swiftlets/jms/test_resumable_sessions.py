"""What the router keeps for a client that may come back, and when it lets that go."""

import attrs
import pytest

import parleymq
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.auth.users import EVERYTHING, Permission, User, Verifier
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet
from testbed.proxy import Proxy
from testbed.waiting import eventually
from tests.support.clients import PATIENCE, take


def kept(router):
    def count(kernel):
        queues = kernel.get(QueuesSwiftlet)
        records = kernel.get(StoreSwiftlet).store.all("reconnect")
        return len(records), len(queues.host("/").queues)

    return router.call(count)


def set_user(router, name, permission):
    user = User(name=name, verifier=Verifier.of("secret"), permissions={"/": permission})
    router.call(lambda kernel: kernel.get(AuthSwiftlet).users.put(user))
    return router.url.replace("//", f"//{name}:secret@")


def test_a_clean_close_leaves_nothing(router):
    with parleymq.connect(router.url) as connection:
        session = connection.session()
        session.consumer(session.temporary_topic())
        assert kept(router) == (1, 2)
    eventually(lambda: kept(router) == (0, 0))


def test_a_client_that_stays_away_leaves_nothing_even_over_a_restart(tmp_path):
    with parleymq.Router(data=tmp_path) as router:
        connection = parleymq.connect(router.url)
        connection.session()
    connection.close()
    with parleymq.Router(data=tmp_path) as router:
        assert kept(router) == (1, 0)
    with parleymq.Router(data=tmp_path, jms_reconnect_window_ms=1) as router:
        eventually(lambda: kept(router) == (0, 0))


def test_a_router_with_no_window_offers_no_reconnect():
    with parleymq.Router(jms_reconnect_window_ms=0) as router, Proxy(router.port) as proxy:
        consumer = parleymq.connect(proxy.url).session().consumer("topic:news")
        proxy.cut()
        with pytest.raises(parleymq.ConnectionLost):
            consumer.receive(PATIENCE)
        eventually(lambda: kept(router) == (0, 0))


def test_a_clean_restart_flags_nothing_that_was_not_delivered(tmp_path):
    with parleymq.Router(data=tmp_path) as first:
        connection = parleymq.connect(first.url)
        session = connection.session(transacted=True)
        session.send("orders", "one")
        port = first.port
    with parleymq.Router(data=tmp_path, port=port), connection:
        session.commit()
        assert not take(session.consumer("orders"), 1)[0].redelivered


def test_a_subscription_does_not_outlive_the_right_to_it(router):
    url = set_user(router, "ann", EVERYTHING)
    with parleymq.connect(url) as connection:
        session = connection.session()
        consumer, producer = session.consumer("topic:news"), session.producer("orders")
        set_user(router, "ann", attrs.evolve(EVERYTHING, read="", write=""))
        with pytest.raises(parleymq.AccessRefused):
            consumer.receive(PATIENCE)
        with pytest.raises(parleymq.AccessRefused):
            producer.send("no")


def test_a_deleted_user_does_not_keep_trying(router):
    set_user(router, "keeps-guest-out", EVERYTHING)
    with parleymq.connect(set_user(router, "ann", EVERYTHING)) as connection:
        consumer = connection.session().consumer("orders")
        router.call(lambda kernel: kernel.get(AuthSwiftlet).users.delete("ann"))
        with pytest.raises(parleymq.AccessRefused):
            consumer.receive(PATIENCE)


@pytest.mark.parametrize("make", ["temporary_queue", "temporary_topic"])
def test_replies_need_no_rights_and_reach_nobody_else(router, make):
    nothing = set_user(router, "nobody", Permission())
    spying = set_user(router, "spy", EVERYTHING)
    with (
        parleymq.connect(nothing) as asking,
        parleymq.connect(nothing) as answering,
        parleymq.connect(spying) as spy,
    ):
        session = asking.session()
        temporary = getattr(session, make)()
        consumer, everything = session.consumer(temporary), spy.session().consumer("topic:#")
        answering.session().send(temporary, "private")
        spy.session().send("topic:public", "public")
        assert consumer.receive(PATIENCE).body == "private"
        assert everything.receive(PATIENCE).body == "public"
        with pytest.raises(parleymq.AccessRefused):
            session.consumer("topic:public")
