"""The same calls go to a router and to a RabbitMQ with its management plugin."""

import urllib.parse

import pika
import pytest

from testbed.rabbitmq import RabbitMQ
from testbed.waiting import eventually
from testbed.web import EVERYTHING, TAKE, Http, http_url, message

QUEUE = "/queues/v/q"
PUBLISH = "/exchanges/v/x/publish"
BETWEEN = "/bindings/v/e/x/q/q"
SHOVEL = {"src-uri": "amqp:///v", "src-queue": "in", "dest-uri": "amqp:///v", "dest-queue": "out"}
PROPERTIES = {"headers": {"a": [1, "b"]}, "delivery_mode": 2, "priority": 1, "timestamp": 5}
DECLARED = "name,vhost,durable,auto_delete,arguments,type"

EQUAL, STATUS = "the same answer", "the same status"
CALLS = [
    ("PUT", "/vhosts/v", {}, EQUAL),
    ("PUT", "/vhosts/v", {}, EQUAL),
    ("GET", "/vhosts/none", None, STATUS),
    ("PUT", "/users/u", {"password": "p", "tags": "management"}, EQUAL),
    ("PUT", "/users/u", {"password": "q", "tags": ["monitoring"]}, EQUAL),
    ("PUT", "/users/w", {"password": "p"}, STATUS),
    ("GET", "/users/u?columns=name,tags", None, EQUAL),
    ("PUT", "/permissions/v/u", EVERYTHING, EQUAL),
    ("PUT", "/permissions/v/u", EVERYTHING, EQUAL),
    ("PUT", "/permissions/v/none", EVERYTHING, STATUS),
    ("GET", "/permissions/v/u", None, EQUAL),
    ("GET", "/users/u/permissions", None, EQUAL),
    ("PUT", QUEUE, {"durable": True, "arguments": {"x-queue-type": "classic"}}, EQUAL),
    ("PUT", QUEUE, {"durable": True, "arguments": {"x-queue-type": "classic"}}, EQUAL),
    ("PUT", QUEUE, {"durable": False}, STATUS),
    ("PUT", "/queues/v/r", {"durable": True, "arguments": {"x-max-length": "many"}}, STATUS),
    ("PUT", "/queues/none/q", {}, STATUS),
    ("GET", "/queues/v/none", None, EQUAL),
    ("GET", f"{QUEUE}?columns={DECLARED}", None, EQUAL),
    ("GET", "/queues/v?page=1&page_size=1&name=Q&columns=name", None, EQUAL),
    ("GET", "/queues/v?page=1&name=^z&use_regex=true&columns=name", None, EQUAL),
    ("GET", "/queues/v?page=9", None, STATUS),
    ("GET", "/queues/v?page=1&page_size=501", None, STATUS),
    ("PUT", "/exchanges/v/x", {"type": "topic", "durable": True}, EQUAL),
    ("PUT", "/exchanges/v/x", {"type": "topic", "durable": True}, EQUAL),
    ("PUT", "/exchanges/v/x", {"type": "fanout", "durable": True}, STATUS),
    ("PUT", "/exchanges/v/y", {"type": "unknown"}, STATUS),
    ("GET", f"/exchanges/v/x?columns={DECLARED},internal", None, EQUAL),
    ("POST", BETWEEN, {"routing_key": "a.#"}, EQUAL),
    ("POST", "/bindings/v/e/none/q/q", {"routing_key": "a"}, STATUS),
    ("GET", BETWEEN, None, EQUAL),
    ("GET", f"{BETWEEN}/a.%2523", None, EQUAL),
    ("GET", f"{QUEUE}/bindings", None, EQUAL),
    ("GET", "/exchanges/v/x/bindings/source", None, EQUAL),
    ("GET", "/bindings/v", None, EQUAL),
    ("POST", PUBLISH, message("a.b", "héllo", **PROPERTIES), EQUAL),
    ("POST", PUBLISH, message("a", "/wA=", type="t") | {"payload_encoding": "base64"}, EQUAL),
    ("POST", PUBLISH, message("nowhere"), EQUAL),
    ("POST", PUBLISH, {"payload": "x"}, STATUS),
    ("POST", f"{QUEUE}/get", TAKE | {"ackmode": "ack_requeue_true"}, EQUAL),
    ("DELETE", f"{QUEUE}?if-empty=true", None, STATUS),
    ("POST", f"{QUEUE}/get", TAKE | {"count": 1, "truncate": 1}, EQUAL),
    ("POST", f"{QUEUE}/get", {"count": 1}, STATUS),
    ("DELETE", f"{QUEUE}/contents", None, EQUAL),
    ("POST", f"{QUEUE}/get", TAKE, EQUAL),
    ("PUT", "/policies/v/p", {"pattern": "^z", "definition": {"max-length": 5}}, EQUAL),
    ("PUT", "/policies/v/bad", {"pattern": "^z", "definition": {"unknown": 5}}, STATUS),
    ("GET", "/policies/v", None, EQUAL),
    ("GET", "/definitions/v?columns=bindings", None, STATUS),
    ("POST", "/definitions/v", {"queues": [{"name": "in", "durable": True}]}, EQUAL),
    ("GET", "/queues/v?columns=name&sort=name&sort_reverse=true", None, EQUAL),
    ("PUT", "/parameters/shovel/v/s", {"value": SHOVEL}, EQUAL),
    ("GET", "/parameters/shovel/v/s?columns=name,vhost,component,value.src-queue", None, EQUAL),
    ("DELETE", "/parameters/shovel/v/s", None, EQUAL),
    ("GET", "/health/checks/alarms", None, EQUAL),
    ("GET", "/health/checks/virtual-hosts", None, EQUAL),
    ("GET", "/health/checks/protocol-listener/amqp", None, STATUS),
    ("GET", "/health/checks/port-listener/1", None, STATUS),
    ("DELETE", f"{BETWEEN}/a.%2523", None, EQUAL),
    *(
        ("DELETE", path, None, STATUS)
        for path in (
            *("/policies/v/p", "/exchanges/v/x", QUEUE),
            *("/permissions/v/u", "/users/u", "/vhosts/v"),
        )
        for _ in range(2)
    ),
]


@pytest.fixture(scope="module")
def rabbitmq(tmp_path_factory):
    plugins = ["management", "shovel", "shovel_management"]
    config = "collect_statistics_interval = 500"
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq"), plugins, config) as running:
        yield running


@pytest.fixture
def both(router, rabbitmq):
    return Http(http_url(router)).add_user("root", "administrator"), Http(rabbitmq.http_url)


def shape(value, at=""):
    """The path and kind of each field."""
    if isinstance(value, dict) and at != ".cluster_state":  # Its keys are names of nodes.
        return {found for key, item in value.items() for found in shape(item, f"{at}.{key}")}
    if isinstance(value, list):
        return {found for item in value for found in shape(item, at)}
    return (
        set() if value is None else {(at, "number" if type(value) in (int, float) else type(value))}
    )


def test_statuses_and_answers_are_the_same(both):
    differences = []
    for method, path, body, compared in CALLS:
        answers = [api(method, f"/api{path}", body) for api in both]
        ours, theirs = (each[: 2 if compared is EQUAL else 1] for each in answers)
        if ours != theirs:
            differences.append((method, path, answers[0][:2], answers[1][:2]))
    assert not differences, "\n".join(map(str, differences))


def test_each_field_is_one_that_rabbitmq_has_with_that_type(router, rabbitmq, both):
    ours, theirs = both
    urls = (router.amqp_url.replace("guest:guest", "root:root-secret"), rabbitmq.amqp_url)
    connections = [pika.BlockingConnection(pika.URLParameters(url)) for url in urls]
    for connection in connections:
        channel = connection.channel()
        channel.queue_declare("busy", durable=True)
        channel.basic_publish("", "busy", b"x")
        channel.basic_consume("busy", lambda *delivery: None)
    kinds = ("overview", "nodes", "whoami", "vhosts", "users", "exchanges", "queues/%2F/busy")
    extra = {}

    def agree():
        for kind in (*kinds, "connections", "channels", "consumers"):
            found = shape(ours.ok("GET", f"/api/{kind}"))
            extra[kind] = found - shape(theirs.ok("GET", f"/api/{kind}")) if found else "nothing"
        return not any(extra.values())

    try:
        eventually(agree, 20)
    except AssertionError:
        pytest.fail(f"RabbitMQ lacks {extra}")
    for api in both:
        name = urllib.parse.quote(api.ok("GET", "/api/connections")[0]["name"])
        assert api("DELETE", f"/api/connections/{name}").status == 204
