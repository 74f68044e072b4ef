"""Which policy a queue of each type takes, and what a policy that is not strict still protects."""

import contextlib

import pytest
from pika.spec import Basic

import parleymq
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet
from testbed.amqp091 import connect
from testbed.web import Http, http_url

QUORUM = {"x-queue-type": "quorum"}
TO_DEAD = {"dead-letter-exchange": "", "dead-letter-routing-key": "dead"}
REFUSING = {"max-length": 3, "overflow": "reject-publish"}


def ranked(*definitions):
    """Policies for the queue `q`, the highest priority first."""
    return [
        {"name": f"p{place}", "pattern": "^q$", "definition": definition, "priority": -place}
        for place, definition in enumerate(definitions)
    ]


def put(router, policies):
    for policy in policies:
        Http(http_url(router)).ok("PUT", f"/api/policies/%2F/{policy['name']}", policy)


def in_force(router):
    return Http(http_url(router)).ok("GET", "/api/queues/%2F/q")["policy"]


def send_ten(peer):
    """How many were confirmed, and how many the queue has."""
    peer.confirm()
    confirmed = 0
    for _ in range(10):
        peer.publish()
        confirmed += isinstance(peer.next((Basic.Ack, Basic.Nack)).method, Basic.Ack)
    return confirmed, peer.status().message_count


def reject_one(peer):
    """What reaches the queue `dead`."""
    peer.queue("dead")
    peer.publish(b"1")
    peer.send(Basic.Reject(peer.take(no_ack=False).tag, requeue=False))
    peer.sync()
    return peer.drain("dead")


@pytest.fixture
def web_router():
    with parleymq.Router({"web": {"port": 0}}) as running:
        yield running


@pytest.fixture
def peer(web_router):
    with connect(web_router.port) as connected:
        yield connected


@pytest.mark.parametrize(
    ("arguments", "lacked"),
    [
        (QUORUM, {"queue-mode": "lazy"}),
        (QUORUM, {"queue-master-locator": "client-local"}),
        ({}, {"delivery-limit": 5}),
        ({}, {"dead-letter-strategy": "at-most-once"}),
        ({}, {"max-in-memory-length": 5}),
    ],
)
def test_a_policy_with_a_key_that_the_type_lacks_gives_way(web_router, peer, arguments, lacked):
    peer.queue(arguments=arguments)
    put(web_router, ranked(lacked | {"max-length": 1}))
    assert (send_ten(peer), in_force(web_router)) == ((10, 10), None)
    put(web_router, ranked(lacked | {"max-length": 1}, {"max-length": 4}))
    assert (peer.status().message_count, in_force(web_router)) == (4, "p1")


def test_a_classic_queue_takes_no_time_to_live_from_a_skipped_policy(web_router, peer):
    put(web_router, ranked({"delivery-limit": 5, "message-ttl": 0}))
    peer.queue()
    assert send_ten(peer) == (10, 10)


def test_a_delivery_limit_does_not_hide_a_classic_queues_dead_letter_policy(web_router, peer):
    put(web_router, ranked({"delivery-limit": 5}, TO_DEAD))
    peer.queue()
    assert reject_one(peer) == [b"1"]


@pytest.mark.parametrize(("arguments", "confirmed"), [(QUORUM, 3), ({}, 10)])
def test_a_policys_overflow_beats_only_a_quorum_queues_argument(
    web_router, peer, arguments, confirmed
):
    put(web_router, ranked(REFUSING))
    peer.queue(arguments=arguments | {"x-overflow": "drop-head"})
    assert send_ten(peer) == (confirmed, 3)


def test_a_queue_made_by_its_bare_name_skips_no_policy(web_router, peer):
    put(web_router, ranked({"delivery-limit": 5} | TO_DEAD))
    with parleymq.connect(web_router.url) as connection:
        connection.session().producer("q").send("first")
    assert len(peer.drain()) == 1
    assert (reject_one(peer), in_force(web_router)) == ([b"1"], "p0")


@pytest.fixture(params=["saved", "configured", "exported"])
def upgraded(request, tmp_path):
    """Starts a router whose policies were written for release 0.1.0."""
    settings = {"web": {"port": 0}}

    def save(kernel, policies):
        for policy in policies:
            store = kernel.get(StoreSwiftlet).store
            store.put("policy", f"/\0{policy['name']}", policy | {"vhost": "/"})

    @contextlib.contextmanager
    def start(policies):
        if request.param == "saved":
            with parleymq.Router(data=tmp_path) as router:
                router.call(lambda kernel: save(kernel, policies))
        elif request.param == "configured":
            settings["queues"] = {"policies": policies}
        with parleymq.Router(settings, data=tmp_path) as router, connect(router.port) as peer:
            if request.param == "exported":
                document = {"product_name": "ParleyMQ", "policies": policies}
                Http(http_url(router)).ok("POST", "/api/definitions", document)
            yield router, peer

    return start


def test_an_earlier_policy_keeps_its_dead_letters(upgraded):
    with upgraded(ranked({"delivery-limit": 5} | TO_DEAD)) as (router, peer):
        peer.queue()
        assert (reject_one(peer), in_force(router)) == ([b"1"], "p0")


def test_importing_an_earlier_policys_file_again_does_not_make_it_strict(upgraded):
    policies = ranked({"delivery-limit": 5} | TO_DEAD)
    with upgraded(policies) as (router, peer):
        Http(http_url(router)).ok("POST", "/api/definitions", {"policies": policies})
        peer.queue()
        assert (reject_one(peer), in_force(router)) == ([b"1"], "p0")


@pytest.mark.parametrize(
    ("arguments", "definitions", "outcome", "policy"),
    [
        ({}, [{"delivery-limit": 5} | REFUSING, {"message-ttl": 0}], (3, 3), "p0"),
        (QUORUM, [{"queue-mode": "lazy"}, {"max-length": 1}], (10, 10), "p0"),
        (QUORUM | {"x-max-length": 3}, [{"queue-mode": "lazy"} | REFUSING], (3, 3), "p0"),
        (
            QUORUM | {"x-overflow": "reject-publish"},
            [{"max-length": 3, "overflow": "drop-head"}],
            (3, 3),
            "p0",
        ),
        ({}, [{"delivery-limit": 5, "message-ttl": 0}], (10, 10), None),
        (QUORUM | {"x-overflow": "drop-head"}, [REFUSING], (3, 3), "p0"),
    ],
)
def test_an_earlier_policy_follows_rabbitmq_only_where_that_drops_no_more(
    upgraded, arguments, definitions, outcome, policy
):
    with upgraded(ranked(*definitions)) as (router, peer):
        peer.queue(arguments=arguments)
        assert (send_ten(peer), in_force(router)) == (outcome, policy)


def test_an_earlier_policy_keeps_the_names_that_it_matched_as_characters(upgraded):
    definition = REFUSING | {"alternate-exchange": "amq.fanout"}
    policies = [
        {"name": "words", "pattern": r"^\w+$", "definition": definition, "priority": 1},
        {"name": "rest", "pattern": "", "definition": {"message-ttl": 0}},
    ]
    with upgraded(policies) as (_, peer):
        peer.bind(peer.queue("日本"), "amq.fanout")
        peer.publish(b"1", exchange=peer.exchange("日本"))
        peer.sync()
        assert peer.drain("日本") == [b"1"]


def test_strictness_outlasts_an_export_and_a_restart(web_router, tmp_path):
    put(web_router, ranked({"delivery-limit": 5} | TO_DEAD))
    exported = Http(http_url(web_router)).ok("GET", "/api/definitions")
    with parleymq.Router({"web": {"port": 0}}, data=tmp_path) as router:
        Http(http_url(router)).ok("POST", "/api/definitions", exported)
    with parleymq.Router(data=tmp_path) as router, connect(router.port) as peer:
        peer.queue()
        assert reject_one(peer) == []
