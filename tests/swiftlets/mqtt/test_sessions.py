"""Sessions, wills and shared subscriptions."""

import contextlib
from unittest import mock

import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.mqtt.deleted_users import DeletedUsers
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from testbed.mqtt import PUBACK, PUBCOMP, PUBLISH, PUBREC, PUBREL
from testbed.processes import RouterProcess
from testbed.waiting import eventually
from tests.support.garbage import PLUGIN, all_freed
from tests.support.mqtt import EVERY_VERSION, ask, bodies


def will(payload=b"gone", **more):
    return {"topic": "wills", "payload": payload} | more


def queues(router):
    with Admin(router.url) as admin:
        return admin.list("/queues")


@pytest.fixture
def watcher(router, dial):
    client = dial(router)
    client.subscribe("wills")
    return client


@EVERY_VERSION
def test_a_session_collects_all_but_qos_0_until_a_clean_start(router, dial, version):
    client, publisher = dial(router, "a", version, persistent=True), dial(router)
    client.subscribe("t")
    client.disconnect()
    for qos in range(3):
        publisher.publish("t", b"%d" % qos, qos)
    client = dial(router, "a", version, persistent=True)
    assert client.connack.present == (version != 310)
    assert [client.receive().payload for _ in range(2)] == [b"1", b"2"]
    client.settle()
    dial(router, "a", version).disconnect()
    assert not dial(router, "a", version, persistent=True).connack.present
    assert publisher.publish("t", qos=1) == 0x10


def test_what_was_in_flight_is_sent_again_with_its_identifier(router, dial):
    client, publisher = dial(router, "a", persistent=True), dial(router)
    client.subscribe("t")
    for qos in (2, 1, 2, 1):
        publisher.publish("t", qos=qos)
    ids = [client.expect(PUBLISH).id for _ in range(4)]
    client.answer(PUBREC, ids[0])
    client.expect(PUBREL)
    client.unsubscribe("t")
    successor = dial(router, "a", persistent=True, receive_maximum=3)
    assert client.ending() == 0x8E
    again = [successor.read() for _ in range(3)]
    assert [(each.kind, each.id, each.dup) for each in again] == [
        (PUBREL, ids[0], False),
        (PUBLISH, ids[1], True),
        (PUBLISH, ids[2], True),
    ]
    assert successor.pending() == []
    successor.answer(PUBCOMP, ids[0])
    assert successor.read().id == ids[3]


def test_an_identifier_whose_message_is_gone_is_released(router, dial):
    client = dial(router, "a", persistent=True)
    client.subscribe("t")
    client.publish("t", qos=2)
    id = client.read().id
    client.disconnect()
    name = ask(router, "session", "/", "guest", "a").queue
    router.call(lambda kernel: kernel.get(QueuesSwiftlet).host("/").queue(name).purge())
    client = dial(router, "a", persistent=True)
    got = client.read()
    assert (got.kind, got.id) == (PUBREL, id)


def test_a_session_and_a_waiting_message_expire(router, dial):
    lasting = dial(router, "lasting", persistent=True)
    lasting.subscribe("t")
    lasting.disconnect()
    publisher = dial(router, "brief", persistent=True)
    for seconds in (1, 100):
        publisher.publish("t", qos=1, message_expiry=seconds)
    publisher.disconnect(session_expiry=2)
    eventually(lambda: len(ask(router, "sessions", "/")) == 1)
    [got] = dial(router, "lasting", persistent=True).pending()
    assert 50 < got.properties["message_expiry"] < 100


def test_a_message_that_was_sent_with_qos_2_does_not_expire(tmp_path, dial):
    with parleymq.Router(data=tmp_path) as router:
        clients = {qos: dial(router, f"{qos}", persistent=True) for qos in (1, 2)}
        for qos, client in clients.items():
            client.subscribe("t", qos=qos)
        dial(router).publish("t", b"m", qos=2, message_expiry=1)
        sent = [client.expect(PUBLISH) for client in clients.values()][1]
        for client in clients.values():
            client.disconnect()
        eventually(lambda: [each["ready"] for each in queues(router)] == [0, 1])
        assert dial(router, "2", persistent=True).expect(PUBLISH).id == sent.id
    with parleymq.Router(data=tmp_path) as router:
        again = dial(router, "2", persistent=True).expect(PUBLISH)
        assert (again.id, again.dup, again.payload) == (sent.id, True, b"m")


def test_another_user_with_the_same_identifier_has_another_session(dial):
    rights = {"/": {"write": ".*", "read": ".*"}}
    users = [{"name": name, "password": "secret", "permissions": rights} for name in ("ann", "bob")]
    with parleymq.Router({"auth": {"users": users}}) as router:
        ann = dial(router, "a", persistent=True, user="ann", password="secret")
        assert not dial(router, "a", persistent=True, user="bob", password="secret").connack.present
        assert ann.pending() == []


def test_a_session_is_listed_and_deleted(router, dial, watcher):
    client = dial(router, "a", persistent=True, will=will(will_delay=1000))
    client.subscribe("t/#", qos=1)
    client.publish("t", qos=1)
    [report] = [each for each in ask(router, "sessions", "/") if each.client_id == "a"]
    assert (report.subscriptions, report.in_flight, report.persistent) == ({"t/#": 1}, 1, True)
    ask(router, "delete_session", "/", "guest", "a")
    assert client.ending() == 0x98
    assert watcher.receive().payload == b"gone"
    assert report.queue not in [row["name"] for row in queues(router)]
    with pytest.raises(parleymq.NotFound):
        ask(router, "delete_session", "/", "guest", "a")


@EVERY_VERSION
def test_a_will_follows_every_end_but_a_normal_one(router, dial, watcher, version):
    dial(router, version=version, will=will(b"left")).disconnect()
    dial(router, version=version, will=will(b"cut", qos=1)).cut()
    got = watcher.receive()
    assert (got.payload, got.qos) == (b"cut", 1)
    dial(router, version=version, will=will(b"broke")).send(b"\0\0")
    assert watcher.receive().payload == b"broke"
    dial(router, "a", version, persistent=True, will=will(b"replaced", retain=True))
    dial(router, "a", version, persistent=True)
    assert watcher.receive().payload == b"replaced"
    assert ask(router, "retained_topics", "/") == ["wills"]


def test_a_wills_delay(router, dial, watcher):
    dial(router, "back", persistent=True, will=will(b"back", will_delay=1)).cut()
    dial(router, "back", persistent=True)
    dial(router, "anew", persistent=True, will=will(b"anew", will_delay=1000)).cut()
    dial(router, "anew")
    dial(router, will=will(b"asked", will_delay=1000, user=[("a", "b")])).disconnect(4)
    dial(router, session_expiry=1, will=will(b"expired", will_delay=1000)).cut()
    dial(router, persistent=True, will=will(b"late", will_delay=2)).cut()
    got = [watcher.receive() for _ in range(4)]
    assert bodies(got) == [b"anew", b"asked", b"expired", b"late"]
    assert got[1].properties == {"user": [("a", "b")]}


@pytest.mark.parametrize("qos", range(3))
def test_a_share_gives_each_message_to_one_member(router, dial, qos):
    members = [dial(router), dial(router, version=311), dial(router, persistent=True)]
    other_share, publisher = dial(router), dial(router)
    for member in members:
        member.subscribe("$share/g/t/+")
    other_share.subscribe("$share/h/t/+")
    for number in range(9):
        publisher.publish("t/x", b"%d" % number, qos)
    got = [member.receive() for member in members for _ in range(3)]
    assert sorted(bodies(got)) == [other_share.receive().payload for _ in range(9)]
    assert {each.qos for each in got} == {qos}


def test_a_lost_member_passes_on_qos_1_but_keeps_qos_2(router, dial):
    first = dial(router, "first", persistent=True)
    first.subscribe("$share/g/t")
    for qos in (1, 2):
        first.publish("t", b"%d" % qos, qos)
        first.read()
    second = dial(router)
    second.subscribe("$share/g/t")
    first.cut()
    assert second.receive().payload == b"1"
    second.disconnect()
    dial(router).publish("t", b"meanwhile", 1)
    first = dial(router, "first", persistent=True)
    assert [first.receive().payload for _ in range(2)] == [b"2", b"meanwhile"]
    first.unsubscribe("$share/g/t")
    assert len(queues(router)) == 1


def test_a_subscriber_that_does_not_read_loses_only_qos_0_and_delays_nobody(dial):
    with parleymq.Router({"mqtt": {"qos0_backlog_bytes": 2**20}}) as router:
        slow, quick, publisher = dial(router), dial(router), dial(router)
        slow.subscribe("t"), quick.subscribe("t")
        for number in range(400):
            publisher.publish("t", b"%d " % number + bytes(65536), int(number % 10 == 9))
            assert quick.receive().payload.startswith(b"%d " % number)
        numbers = []
        while 399 not in numbers:
            numbers.append(int(slow.receive().payload.split()[0]))
        assert numbers == sorted(numbers) and len(numbers) < 400
        assert set(numbers) >= set(range(9, 400, 10))


def test_a_blocked_publisher_still_consumes_and_loses_nothing(router, dial):
    def block(reason):
        router.call(lambda kernel: kernel.get(BrokerSwiftlet).block_publishers(reason))

    client = dial(router, receive_maximum=1)
    client.subscribe("t")
    client.publish("t", b"1", 1), client.publish("t", b"2", 1)
    block("the disk is full")
    client.send(client.publish_packet("t", b"held", 1))
    assert [client.receive().payload for _ in range(2)] == [b"1", b"2"]
    assert client.pending() == []
    block("")
    client.expect(PUBACK)
    assert client.receive().payload == b"held"


def test_rights_are_checked_and_a_resumed_session_loses_what_it_may_not_read(router, dial):
    def login(*arguments, **options):
        return dial(router, *arguments, user="ann", password="secret", **options)

    with Admin(router.url) as admin:
        admin.create("/users/guest", password="guest", tags=["administrator"])
        admin.create("/users/ann", password="secret")
        admin.create("/permissions/ann", write=".*", read=".*")
        admin.create("/topic_permissions/ann/amq.topic", write=r"^ann\.", read=r"^(ann|all)\.")
        client = login("a", persistent=True)
        assert client.subscribe("ann/#", "all/#", "#", "$share/g/bob/+") == [2, 2, 0x87, 0x87]
        assert (
            client.publish("bob/x", b"x", 1, retain=True) == client.publish("ann.x", qos=2) == 0x87
        )
        assert ask(router, "retained_topics", "/") == []
        assert login(will=will()).connack.reason == 0x87
        old, oldest = login(version=311), login(version=310)
        assert old.subscribe("#") == [0x80]
        old.publish("bob/x")
        oldest.send(b"\x82\6\0\1\0\1#\0")
        assert old.read() is oldest.read() is None
        admin.set("/topic_permissions/ann/amq.topic", write=".*", read=r"^ann\.")
        assert client.ending() == 0x98
    for topic in ("all/x", "ann/x"):
        login().publish(topic, qos=1)
    assert [each.topic for each in login("a", persistent=True).pending()] == ["ann/x"]


def test_limits_refuse_subscriptions_sessions_and_messages(dial):
    policy = {"name": "cap", "pattern": "session"}
    policy["definition"] = {"max-length": 1, "overflow": "reject-publish"}
    config = {"mqtt": {"max_subscriptions": 2}, "queues": {"policies": [policy]}}
    with parleymq.Router(config) as router, Admin(router.url) as admin:
        client = dial(router, persistent=True)
        assert client.subscribe("a", "b", "c", "a") == [2, 2, 0x97, 2]
        client.disconnect()
        assert [dial(router).publish("a", qos=1) for _ in range(2)] == [0, 0x97]
        admin.set("/vhosts//", max_queues=1)
        assert dial(router, persistent=True).connack.reason == 0x97


def test_sessions_that_are_left_behind_stay_within_the_memory_budget(dial):
    long_filters = [f"{number}" + "x" * 60_000 for number in range(16)]
    with parleymq.Router(memory_bytes=8 * 2**20) as router:
        reasons = []
        for _ in range(5):
            client = dial(router, persistent=True)
            reasons += client.subscribe(*long_filters)
            client.disconnect()
        assert 0 < reasons.count(2) < 70 and 0x97 in reasons
        large = will(bytes(60_000), user=[("x" * 60_000, "x" * 60_000)])
        assert 0x97 in (dial(router, will=large).connack.reason for _ in range(25))
        assert dial(router, will=will()).subscribe("t") == [2]
        deep_filters = [f"{number}" + "/x" * 16 for number in range(16)]
        reasons = []
        while (client := dial(router, persistent=True)).connack.reason == 0:
            reasons += client.subscribe(*deep_filters)
            client.disconnect()
        assert client.connack.reason == 0x97 and len(reasons) < 500


def test_a_deleted_virtual_host_takes_all_of_it_along(router, dial):
    with Admin(router.url) as admin:
        admin.create("/vhosts/shop")
        login = {"user": "shop:guest", "password": "guest", "will": will(retain=True)}
        clients = [dial(router, str(each), persistent=each, **login) for each in (False, True)]
        for client in clients:
            client.subscribe("t", "$share/g/t")
            client.publish("t", b"x", 1, retain=True)
        admin.delete("/vhosts/shop")
        assert all(client.ending() for client in clients)
        admin.create("/vhosts/shop")
    assert ask(router, "sessions", "shop") == ask(router, "retained_topics", "shop") == []


def test_what_has_ended_is_freed(tmp_path, dial):
    def use(router):
        for persistent in (False, True):
            client = dial(router, "a", persistent=persistent, receive_maximum=1, will=will())
            client.publish("t", b"x", 1, retain=True)
            client.subscribe("t", "#", "$share/g/t")
            for qos in (2, 1, 0):
                client.publish("t", b"x", qos)
        dial(router, "a").disconnect()
        dial(router, user="nobody", password="wrong").ending()
        client.cut()

    with RouterProcess(tmp_path, *PLUGIN, env={"PYTHONPATH": "."}) as router:
        use(router)
        with all_freed(router):
            use(router)


@pytest.mark.parametrize("hitch", ["none", "slow", "restart"])
def test_a_deleted_users_sessions_end_and_no_namesake_gets_them(tmp_path, dial, hitch):
    ann = {"persistent": True, "user": "ann", "password": "secret"}

    def create(admin, name):
        admin.create(f"/users/{name}", password="secret", tags=["administrator"])

    def kept(router):
        return sorted((each.user, each.client_id) for each in ask(router, "sessions", "/"))

    with contextlib.ExitStack() as stack:
        router = stack.enter_context(parleymq.Router(data=tmp_path))
        admin = stack.enter_context(Admin(router.url))
        create(admin, "bob"), create(admin, "ann")
        away, connected = dial(router, "a", **ann), dial(router, "b", **ann)
        away.subscribe("t")
        away.disconnect()
        dial(router, "a", **ann | {"user": "bob"}).publish("t", qos=1)
        unfinished = mock.patch.object(DeletedUsers, "_end_sessions", lambda *_: iter(()))
        with contextlib.nullcontext() if hitch == "none" else unfinished:
            admin.delete("/users/ann")
        assert connected.ending() == 0x98
        if hitch == "none":
            eventually(lambda: kept(router) == [("bob", "a")])
        create(admin, "ann")
        namesake = dial(router, "a", **ann)
        assert (namesake.connack.present, namesake.pending()) == (False, [])
        if hitch == "restart":
            stack.close()
            router = stack.enter_context(parleymq.Router(data=tmp_path))
            eventually(lambda: kept(router) == [("ann", "a"), ("bob", "a")])
