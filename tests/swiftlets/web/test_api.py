import base64
import json

import pika
import pytest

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
