import pytest

import parleymq
from parleymq.stacks.model.formats.amqp10.sections import PROPERTIES, VALUE, read_sections
from testbed.amqp091 import connect, refusal_of
from testbed.amqp10 import Peer, section
from testbed.managing import admin_json
from testbed.web import Http, http_url

WITH_HTTP = {"web": {"port": 0}}
QUORUM = {"x-queue-type": "quorum"}
AS_QUORUM = {"default_queue_type": "quorum"}


def types(http):
    return {queue["name"]: queue["type"] for queue in http.ok("GET", "/api/queues")}


@pytest.fixture
def router():
    with parleymq.Router(WITH_HTTP) as running:
        yield running


@pytest.fixture
def http(router):
    return Http(http_url(router))


@pytest.mark.parametrize("vhost", ["%2F", "shop"])
def test_the_default_type_outlasts_a_restart_and_an_update_without_it(tmp_path, vhost):
    with parleymq.Router(WITH_HTTP, data=tmp_path) as router:
        Http(http_url(router)).ok("PUT", f"/api/vhosts/{vhost}", AS_QUORUM)
        Http(http_url(router)).ok("PUT", f"/api/vhosts/{vhost}", {})
    with parleymq.Router(WITH_HTTP, data=tmp_path) as router:
        http = Http(http_url(router))
        assert http.ok("GET", f"/api/vhosts/{vhost}")["default_queue_type"] == "quorum"
        for _ in range(2):
            http.ok("PUT", f"/api/queues/{vhost}/q", {"durable": True})
        assert types(http) == {"q": "quorum"}


def test_only_a_queue_that_can_be_a_quorum_queue_becomes_one(router, http):
    http.ok("PUT", "/api/vhosts/%2F", AS_QUORUM)
    with connect(router.port) as peer:
        for _ in range(2):
            peer.queue("plain")
            peer.queue("named", {"x-queue-type": "classic"})
            peer.queue("exclusive", exclusive=True)
            peer.queue("auto-delete", auto_delete=True)
            peer.queue("transient", durable=False)
        peer.queue("plain", QUORUM)
        assert [name for name, kind in types(http).items() if kind == "quorum"] == ["plain"]
        assert refusal_of(peer.queue, "named") == ("channel", 406)
        assert refusal_of(peer.queue, "ranked", {"x-max-priority": 3}) == ("channel", 406)


def test_amqp_10_management_follows_the_default_type(router, http):
    http.ok("PUT", "/api/vhosts/%2F", AS_QUORUM)
    peer = Peer(router.port)
    peer.receiver("/management", credit=1)
    request = section(PROPERTIES, [1, None, "/queues/q", "PUT", "$me"]) + section(VALUE, {})
    peer.transfer(peer.sender("/management"), request, settled=True)
    assert read_sections(peer.expect("transfer")["payload"])[VALUE]["type"] == "quorum"
    peer.drop()


def test_a_queue_made_by_its_bare_name_keeps_its_own_defaults(router, http):
    http.ok("PUT", "/api/vhosts/%2F", AS_QUORUM)
    with parleymq.connect(router.url) as connection, connect(router.port) as peer:
        connection.session().producer("bare").send("first")
        peer.queue("bare")
    assert types(http) == {"bare": "classic"}


def test_the_admin_tool_sets_the_default_type_and_follows_it(router, http):
    commands = "new /vhosts/shop default_queue_type=quorum; vhost shop; new /queues/plain"
    admin_json(router, f"{commands}; new /queues/jms jms_defaults=true")
    admin_json(router, "set /vhosts/shop default_queue_type=classic; vhost shop; new /queues/later")
    assert types(http) == {"plain": "quorum", "jms": "classic", "later": "classic"}


@pytest.mark.parametrize("about", [AS_QUORUM, {"metadata": AS_QUORUM}])
def test_an_import_and_an_export_keep_the_default_type_and_every_queues_own(http, about):
    queues = [{"name": "plain"}, {"name": "old", "type": "classic"}]
    for _ in range(2):
        http.ok("POST", "/api/definitions", {"vhosts": [{"name": "/"} | about], "queues": queues})
    with parleymq.Router(WITH_HTTP) as other, connect(other.port) as peer:
        copy = Http(http_url(other))
        copy.ok("POST", "/api/definitions", http.ok("GET", "/api/definitions"))
        peer.queue("plain"), peer.queue("new")
        assert types(copy) == {"plain": "quorum", "old": "classic", "new": "quorum"}


def test_definitions_whose_default_type_is_stream_import_whole(tmp_path):
    vhosts = [{"name": "/", "metadata": {"default_queue_type": "stream"}}]
    queues = [{"name": "plain"}, {"name": "old", "type": "classic"}]
    with parleymq.Router(WITH_HTTP, data=tmp_path) as router:
        Http(http_url(router)).ok("POST", "/api/definitions", {"vhosts": vhosts, "queues": queues})
    with parleymq.Router(WITH_HTTP, data=tmp_path) as router, connect(router.port) as peer:
        peer.queue("plain"), peer.queue("new"), peer.queue("own", exclusive=True)
        admin_json(router, "new /queues/made")
        streams = dict.fromkeys(("plain", "new", "made"), "stream")
        assert types(Http(http_url(router))) == streams | {"old": "classic", "own": "classic"}


@pytest.mark.parametrize("kind", ["quorom", 7])
def test_another_default_type_is_refused_and_makes_no_vhost(http, kind):
    answer = http("PUT", "/api/vhosts/shop", {"default_queue_type": kind})
    assert answer.status == 400
    assert "type" in answer.value["reason"]
    assert http("GET", "/api/vhosts/shop").status == 404
