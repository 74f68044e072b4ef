"""Sessions and retained messages in the admin tool, the HTTP API and the metrics."""

import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.swiftlets.mgmt.entities import mqtt as entities
from parleymq.swiftlets.mgmt.history import MAX_SUSPECTS
from testbed.managing import admin_command, admin_json, names
from testbed.waiting import eventually
from testbed.web import Http, http_url
from tests.support.mqtt import EVERY_VERSION, bodies


@pytest.fixture
def admin(router):
    with Admin(router.url) as connected:
        yield connected


def causes(admin, path):
    return {row["cause"]: row["detail"] for row in admin.run(path, "why")}


def test_a_session_is_listed_explained_and_deleted(router, dial, admin):
    path = "/mqtt_sessions/guest/hall/meter"
    meter = dial(router, "hall/meter", persistent=True, receive_maximum=1)
    assert "no subscription" in causes(admin, path)
    meter.subscribe("set/#", qos=1)
    publisher = dial(router, "publisher")
    for body in (b"a", b"b", b"c"):
        publisher.publish("set/mode", body, qos=1)
    assert bodies(meter.pending()) == [b"a"]
    shown = admin.get(path)
    assert (shown["filters"], shown["ready"], shown["in_flight"]) == ({"set/#": 1}, 2, 1)
    assert "prefetch full" in causes(admin, path)
    meter.disconnect()
    eventually(lambda: not admin.get(path)["connection"])
    for each in (path, f"/queues/{shown['queue']}"):
        assert "'hall/meter' of 'guest' left" in causes(admin, each)["client offline"]
    assert b"never expires" in admin_command(router, "-c", f"why {path}").stdout
    [listed, *_] = admin_json(router, f"lc /mqtt_sessions; delete {path}")
    assert names(listed) == ["guest/hall/meter", "guest/publisher"]
    assert not dial(router, "hall/meter", persistent=True).connack.present


def test_sessions_that_sleep_need_no_attention(dial):
    with (
        parleymq.Router(mgmt_sample_ms=50, mgmt_stuck_ms=100) as router,
        Admin(router.url) as admin,
    ):
        for number in range(MAX_SUSPECTS + 1):
            meter = dial(router, f"meter{number}", persistent=True)
            meter.subscribe("set/#", qos=1)
            meter.disconnect()
        publisher = dial(router, "publisher")
        for body in (b"a", b"b"):
            publisher.publish("set/mode", body, qos=1)
        admin.create("/queues/q")
        admin.run("/exchanges/amq.default", "publish", key="q")
        eventually(
            lambda: [row["see"] for row in admin.run("/router", "attention")] == ["/queues/q"]
        )


@pytest.mark.parametrize("topic_filter", ["set/#", "$share/meters/set/#"])
def test_dead_letters_are_requeued_to_their_session(router, dial, admin, topic_filter):
    admin.create("/queues/late")
    rules = {"max-length": 0, "dead-letter-exchange": "", "dead-letter-routing-key": "late"}
    admin.create("/policies/none", pattern="mqtt", definition=rules)
    meter = dial(router, "meter", persistent=True)
    meter.subscribe(topic_filter, qos=1)
    meter.disconnect()
    eventually(lambda: not admin.get("/mqtt_sessions/guest/meter")["connection"])
    dial(router).publish("set/v1.2", b"a", qos=1)
    admin.delete("/policies/none")
    assert admin.run("/queues/late", "requeue") == {"requeued": 1, "left": 0}
    [message] = dial(router, "meter", persistent=True).pending()
    assert (message.topic, message.qos, bodies([message])) == ("set/v1.2", 1, [b"a"])


def test_a_clean_session_that_has_fallen_behind_is_explained(router, dial, admin):
    slow, path = dial(router, "slow", receive_maximum=1), "/mqtt_sessions/guest/slow"
    slow.subscribe("t", qos=1)
    assert list(causes(admin, path)) == ["draining"]
    for _ in range(3):
        dial(router).publish("t", b"x", qos=1)
    assert "no credit" in causes(admin, path)


def test_names_with_slashes_stand_for_one_session_each(router, dial, admin):
    admin.create("/users/guest", password="guest", tags=["administrator"])
    for user, client_id in (("a", "b/c"), ("a/b", "c"), ("a%2Fb", "c")):
        admin.create(f"/users/{user}", password="pw")
        admin.create(f"/permissions/{user}", configure=".*", write=".*", read=".*")
        dial(router, client_id, user=user, password="pw")
    listed = names(admin.list("/mqtt_sessions"))
    assert [admin.get(f"/mqtt_sessions/{name}")["user"] for name in listed] == ["a%2Fb", "a/b", "a"]


def test_a_retained_message_is_listed_shown_and_deleted(router, dial, admin, monkeypatch):
    client = dial(router)
    for topic in ("a/b.c", "/a", "b"):
        client.publish(topic, topic.encode(), qos=1, retain=True, content_type="text/plain")
    assert names(admin.list("/mqtt_retained")) == ["/a", "a/b.c", "b"]
    assert admin.get("/mqtt_retained/a/b.c")["bytes"] == 5
    assert b"text/plain" in admin_command(router, "-c", "view /mqtt_retained//a").stdout
    monkeypatch.setattr(entities, "_MAX_LISTED", 2)
    with pytest.raises(parleymq.LimitExceeded, match="list fewer"):
        admin.list("/mqtt_retained")
    assert names(admin.list("/mqtt_retained", match="*a*")) == ["/a", "a/b.c"]
    admin.delete("/mqtt_retained/a/b.c")
    for missing in ("a/b.c", "#", "b\0"):
        with pytest.raises(parleymq.ParleyError):
            admin.delete(f"/mqtt_retained/{missing}")
    client.subscribe("#", qos=0)
    assert sorted(client.receive().payload for _ in range(2)) == [b"/a", b"b"]
    assert client.pending() == []


def test_the_http_api_and_the_metrics(router, dial):
    http, client = Http(http_url(router)), dial(router, "meter")
    client.publish("a/b", b"x", qos=1, retain=True)
    metrics = http.ok("GET", "/metrics").splitlines()
    assert 'parleymq_mqtt_retained_messages{vhost="/"} 1' in metrics
    assert "parleymq_mqtt_sessions 1" in metrics
    assert http.ok("GET", "/api/mqtt/retained") == [{"vhost": "/", "name": "a/b"}]
    assert http.ok("GET", "/api/mqtt/retained/%2F/a%2Fb")["qos"] == 1
    assert names(http.ok("GET", "/api/mqtt/sessions/%2F")) == ["guest/meter"]
    http.ok("GET", "/api/health/checks/protocol-listener/mqtt,stomp")
    for path in ("retained/%2F/a%2Fb", "sessions/%2F/guest%2Fmeter"):
        assert [http("DELETE", f"/api/mqtt/{path}").status for _ in range(2)] == [204, 404]
        assert http("GET", f"/api/mqtt/{path}").status == 404
    assert client.ending() == 0x98


@EVERY_VERSION
def test_a_version_is_seen_in_use_and_retired(router, dial, version):
    client, http = dial(router, "meter", version), Http(http_url(router))
    protocol = {310: "MQTT 3.1", 311: "MQTT 3.1.1", 500: "MQTT 5.0"}[version]
    assert [each["protocol"] for each in http.ok("GET", "/api/connections")] == [protocol]
    assert f'connections{{stack="mqtt",version="{version}"}} 1' in http.ok("GET", "/metrics")
    refused = admin_command(router, "-c", f"retire mqtt {version}")
    assert b"user guest" in refused.stderr and b"meter" in refused.stderr
    admin_json(router, f"retire mqtt {version} --force")
    client.ending()
    assert dial(router, version=version).connack.reason in (1, 0x84)
    assert dial(router, version=311 if version == 500 else 500).connack.reason == 0
