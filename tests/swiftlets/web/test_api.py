import base64
import contextlib
import datetime
import json
import ssl

import pika
import pytest
import trustme

import parleymq
from testbed import amqp091, amqp10
from testbed.waiting import eventually
from testbed.web import TAKE, Http, http_url, message

PUBLISH = "/api/exchanges/%2F/amq.default/publish"


def test_what_is_published_reaches_an_amqp_client_unchanged(router, api):
    api.ok("PUT", "/api/queues/%2F/q")
    sent = message("q", base64.b64encode(b"\xff\0").decode(), headers={"n": 1}, priority=3)
    assert api.ok("POST", PUBLISH, sent | {"payload_encoding": "base64"}) == {"routed": True}
    with pika.BlockingConnection(pika.URLParameters(router.amqp_url)) as connection:
        _, properties, body = connection.channel().basic_get("q", auto_ack=True)
    assert (properties.headers, properties.priority, body) == ({"n": 1}, 3, b"\xff\0")


def test_blind_copies_are_routed_and_hidden(api):
    for name in "ab":
        api.ok("PUT", f"/api/queues/%2F/{name}")
    api.ok("POST", PUBLISH, message("a", headers={"BCC": ["b"]}))
    for name in "ab":
        [got] = api.ok("POST", f"/api/queues/%2F/{name}/get", TAKE)
        assert got["properties"] == {"headers": {}}


def test_a_full_queue_and_a_false_user_id_are_errors(api):
    arguments = {"x-max-length": 0, "x-overflow": "reject-publish"}
    api.ok("PUT", "/api/queues/%2F/q", {"arguments": arguments})
    assert "full" in api("POST", PUBLISH, message("q")).value["reason"]
    assert "user_id" in api("POST", PUBLISH, message("q", user_id="other")).value["reason"]


def test_an_answer_means_that_the_change_is_saved(router_process):
    api = Http(http_url(router_process))
    api.ok("PUT", "/api/queues/%2F/q")
    api.ok("POST", PUBLISH, message("q", "kept", delivery_mode=2))
    api = Http(http_url(router_process.crash_and_restart()))
    assert [got["payload"] for got in api.ok("POST", "/api/queues/%2F/q/get", TAKE)] == ["kept"]


def test_a_shovel_parameter_moves_messages_and_hides_its_password(router, api):
    for name in ("in", "out"):
        api.ok("PUT", f"/api/queues/%2F/{name}")
    value = {"src-uri": "amqp://", "src-queue": "in", "dest-queue": "out"}
    path, value["dest-uri"] = "/api/parameters/shovel/%2F/s", router.amqp_url
    assert api("PUT", path, {"value": value | {"ack-mode": "sometimes"}}).status == 400
    api.ok("PUT", path, {"value": value})
    api.ok("POST", PUBLISH, message("in"))
    eventually(lambda: api.ok("GET", "/api/queues/%2F/out")["messages"] == 1)
    assert "guest:guest" not in api.ok("GET", path)["value"]["dest-uri"]
    definitions = api.ok("GET", "/api/definitions")
    assert "guest:guest" not in repr(definitions)
    api.ok("POST", "/api/definitions", definitions)
    api.ok("DELETE", path)
    with pytest.raises(AssertionError, match="is hidden"):
        api.ok("POST", "/api/definitions", definitions)
    completed = json.dumps(definitions).replace("(hidden)", "guest")
    api.ok("POST", "/api/definitions", json.loads(completed))
    assert [shovel["name"] for shovel in api.ok("GET", "/api/shovels")] == ["s"]
    assert api.ok("GET", "/api/definitions") == definitions


def test_rates_follow_the_traffic(api):
    api.ok("PUT", "/api/queues/%2F/q")

    def rate():
        api.ok("POST", PUBLISH, message("q"))
        return api.ok("GET", "/api/overview")["message_stats"]["publish_details"]["rate"]

    assert eventually(rate) > 0


def test_definitions_may_be_posted_as_a_form(api):
    def post(*fields):
        parts = (
            b'--b\r\nContent-Disposition: form-data; name="%s"; filename="file"\r\n\r\n%s\r\n'
            % field
            for field in fields
        )
        form = {"Content-Type": 'multipart/form-data; boundary="b"'}
        return api("POST", "/api/definitions", b"".join(parts) + b"--b--\r\n", form)

    document = b'\xef\xbb\xbf{"queues":\r\n[{"name": "--b"}]}\r\n'
    assert "no field 'file'" in post((b"other", document)).value["reason"]
    assert post((b"redirect", b"/"), (b"file", document)).status == 204
    assert [queue["name"] for queue in api.ok("GET", "/api/queues")] == ["--b"]


def test_federation_is_listed_as_empty_and_refused_with_advice(api):
    for path in ("federation-links", "parameters/federation-upstream/%2F"):
        assert api.ok("GET", f"/api/{path}") == []
    policy = {"pattern": "", "definition": {"federation-upstream-set": "all"}}
    for path, body in (("parameters/federation-upstream", {"value": {}}), ("policies", policy)):
        answer = api("PUT", f"/api/{path}/%2F/up", body)
        assert answer.status == 400 and "network, or use a shovel" in answer.value["reason"]


def test_what_nservicebus_checks_at_its_start(api):
    assert api.ok("GET", "/api/overview")["disable_stats"] is False
    flags = {flag["name"]: flag["state"] for flag in api.ok("GET", "/api/feature-flags")}
    assert flags["stream_queue"] == "enabled"
    api.ok("PUT", "/api/queues/%2F/q", {"type": "quorum"})
    path = "/api/queues/%2F/q?columns=delivery_limit,effective_policy_definition"
    assert api.ok("GET", path) == {"delivery_limit": 20, "effective_policy_definition": {}}
    unlimited = {"delivery-limit": -1}
    api.ok("PUT", "/api/policies/%2F/p", {"pattern": "q", "definition": unlimited})
    assert list(api.ok("GET", path).values()) == [unlimited, "unlimited"]


def test_users_close_their_own_connections_and_no_others(router, root):
    ann, _ = (root.add_user(name, "management", "%2F") for name in ("ann", "bob"))
    with contextlib.ExitStack() as stack:
        for name in ("ann", "bob"):
            peer = stack.enter_context(amqp091.Peer(router.port))
            peer.greet().log_in(response=f"\0{name}\0{name}-secret".encode()).open("/")
        assert ann("DELETE", "/api/connections/username/bob").status == 401
        (bobs,) = root.ok("GET", "/api/connections/username/bob")
        assert ann("DELETE", f"/api/connections/{bobs['name']}").status == 401
        ann.ok("DELETE", "/api/connections/username/ann")
        assert [row["user"] for row in root.ok("GET", "/api/connections")] == ["bob"]


def test_each_consumer_names_a_channel_that_is_listed(router, api, session):
    session.consumer("q")
    peer = amqp10.Peer(router.port)
    with contextlib.closing(peer.socket), amqp091.connect(router.port) as other:
        peer.attach(True, "q")
        other.consume("q")
        named = {each["channel_details"]["name"] for each in api.ok("GET", "/api/consumers")}
        assert len(named) == 3
        assert named <= {channel["name"] for channel in api.ok("GET", "/api/channels")}
    churn = api.ok("GET", "/api/overview")["churn_rates"]
    assert (churn["connection_created"], churn["queue_created"]) == (3, 1)


def test_the_certificate_check_fails_for_one_that_expires_within_the_time(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=40)
    pem = authority.issue_cert("127.0.0.1", not_after=soon).private_key_and_cert_chain_pem
    pem.write_to_path(tmp_path / "c")
    with parleymq.Router(net_tls_certificate=tmp_path / "c") as router:
        api, check = (
            Http(http_url(router), tls=context),
            "/api/health/checks/certificate-expiration",
        )
        assert [api("GET", f"{check}/{months}/months").status for months in (1, 2)] == [200, 503]


def test_the_clusters_name_is_told_to_amqp_clients(router, api):
    api.ok("PUT", "/api/cluster-name", {"name": "europe"})
    with pika.BlockingConnection(pika.URLParameters(router.amqp_url)) as connection:
        assert connection._impl.server_properties["cluster_name"] == "europe"


def test_a_connections_state_shows_that_publishers_are_blocked():
    with parleymq.Router(store_reserve_bytes=2**60) as router:
        api = Http(http_url(router))
        with amqp091.connect(router.port) as peer:
            eventually(lambda: api.ok("GET", "/api/connections")[0]["state"] == "blocking", 10)
            peer.publish(b"tea")
            eventually(lambda: api.ok("GET", "/api/connections")[0]["state"] == "blocked", 10)
