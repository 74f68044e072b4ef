"""The same calls go to a router and to a RabbitMQ with its management plugin."""

import contextlib
import re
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
TUNED = {"src-uri": ["amqp:///v"], "ack-mode": "on-publish", "add-forward-headers": True}
TOPICS = {"exchange": "amq.topic", "write": "^{username}", "read": ""}
# Each has its path, a body, and a change that makes the body wrong if any can.
CONTROLS = [
    ("/vhost-limits/v/max-queues", {"value": 50}, {"value": "50"}),
    ("/user-limits/u/max-channels", {"value": -1}, {"value": "1"}),
    ("/topic-permissions/v/u", TOPICS, {"write": "("}),
    (
        "/operator-policies/v/o",
        {"pattern": "^z", "definition": {"max-length": 5}, "apply-to": "queues"},
        {"definition": {"dead-letter-exchange": "x"}},
    ),
    ("/global-parameters/g", {"value": [1]}, {"value": [1]}),
]
LISTINGS = [
    *("/vhost-limits", "/vhost-limits/v", "/user-limits", "/user-limits/u", "/topic-permissions"),
    *("/topic-permissions/v/u", "/users/u/topic-permissions", "/vhosts/v/topic-permissions"),
    *("/operator-policies", "/operator-policies/v/o", "/global-parameters/g", "/parameters"),
    *("/parameters/vhost-limits/v/limits", "/parameters/federation-upstream"),
]

EQUAL, STATUS = "the same answer", "the same status"
CALLS = [
    ("PUT", "/vhosts/v", {}, EQUAL),
    ("PUT", "/vhosts/v", {"description": "Shop", "tags": "eu, big"}, EQUAL),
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
    ("PUT", "/parameters/shovel/v/s", {"value": SHOVEL | TUNED}, EQUAL),
    ("GET", "/shovels/vhost/v/s", None, EQUAL),
    ("DELETE", "/parameters/shovel/v/s", None, EQUAL),
    *(
        call
        for path, body, wrong in CONTROLS
        for call in (
            ("PUT", path, body, EQUAL),
            ("PUT", path, body, EQUAL),
            ("PUT", path, body | wrong, STATUS),
        )
    ),
    *(("GET", path, None, EQUAL) for path in LISTINGS),
    ("GET", "/definitions/v?columns=metadata,description,limits,original_vhost_name", None, EQUAL),
    ("GET", "/definitions?columns=topic_permissions,rabbitmq_definition_format", None, EQUAL),
    *(("DELETE", path, None, EQUAL) for path, _, _ in CONTROLS for _ in range(2)),
    # RabbitMQ goes on listing a vhost whose limits are all removed.
    *(
        ("GET", path, None, EQUAL)
        for path in LISTINGS
        if not re.search("vhost-l|^/parameters$", path)
    ),
    ("GET", "/vhost-limits/none", None, EQUAL),
    ("GET", "/user-limits/none", None, EQUAL),
    ("PUT", "/user-limits/none/max-channels", {"value": 1}, STATUS),
    ("PUT", "/permissions/none/u", EVERYTHING, EQUAL),
    ("PUT", "/topic-permissions/v/none", TOPICS, EQUAL),
    ("PUT", "/cluster-name", {"name": "europe"}, EQUAL),
    ("GET", "/cluster-name", None, EQUAL),
    ("PUT", "/feature-flags/quorum_queue/enable", {}, EQUAL),
    ("PUT", "/feature-flags/none/enable", {}, STATUS),
    ("POST", "/vhosts/v/deletion/protection", {}, EQUAL),
    ("DELETE", "/vhosts/v", None, STATUS),
    ("GET", "/vhosts/v?columns=description,tags,metadata,protected_from_deletion", None, EQUAL),
    ("DELETE", "/vhosts/v/deletion/protection", None, EQUAL),
    ("PUT", "/users/w", {"password": "pw😀", "tags": "", "limits": {"max-channels": 1}}, EQUAL),
    ("GET", "/users/w?columns=name,tags,limits", None, EQUAL),
    ("POST", "/users/bulk-delete", {"users": ["w", "none"]}, EQUAL),
    ("DELETE", "/connections/username/u", None, EQUAL),
    ("DELETE", "/connections/none", None, EQUAL),
    ("POST", "/rebalance/queues", {}, EQUAL),
    ("PUT", "/policies/v/t", {"pattern": "^z", "definition": {"target-group-size": 3}}, EQUAL),
    ("PUT", "/queues/v/Q7", {"durable": True}, EQUAL),
    (
        "GET",
        "/queues/v?page=1&name=^q[[:digit:]]%2B$&use_regex=true&columns=name&page_size=9",
        None,
        EQUAL,
    ),
    ("GET", "/health/checks/certificate-expiration/1/days", None, EQUAL),
    ("GET", "/health/checks/certificate-expiration/1/ages", None, STATUS),
    ("GET", "/health/checks/node-is-quorum-critical", None, EQUAL),
    ("GET", "/health/checks/below-node-connection-limit", None, EQUAL),
    ("GET", "/health/checks/protocol-listener/amqp,nntp", None, STATUS),
    ("GET", "/health/checks/port-listener/x", None, STATUS),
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


OPAQUE = (
    # The keys of these are names of nodes, or a client's, or options of Erlang's sockets.
    *("cluster_state", "open_files", "client_properties", "socket_opts"),
)
# These are the only fields that RabbitMQ has and a router lacks. Each may be absent there too.
ONLY_THEIRS = (
    *("idle_since", "arguments.x-queue-type", "sample_retention_policies."),
    *("log_files", "config_files", "callbacks"),
)
NOT_COUNTED = ("exchanges", "channels")


def shape(value, at=""):
    """The path and kind of each field."""
    if isinstance(value, dict) and not at.endswith(OPAQUE):
        return {found for key, item in value.items() for found in shape(item, f"{at}.{key}")}
    if isinstance(value, list) and not at.endswith(OPAQUE):
        return {found for item in value for found in shape(item, at)}
    kind = "number" if type(value) in (int, float) else type(value).__name__
    return {(at[1:], "opaque" if at.endswith(OPAQUE) else kind)}


def test_statuses_and_answers_are_the_same(both):
    differences = []
    for method, path, body, compared in CALLS:
        answers = [api(method, f"/api{path}", body) for api in both]
        ours, theirs = (each[: 2 if compared is EQUAL else 1] for each in answers)
        if ours != theirs:
            differences.append((method, path, answers[0][:2], answers[1][:2]))
    assert not differences, "\n".join(map(str, differences))


def test_whole_answers_have_the_same_fields_of_the_same_types(router, rabbitmq, both):
    urls = (router.amqp_url.replace("guest:guest", "root:root-secret"), rabbitmq.amqp_url)
    for api in both:
        api.ok("PUT", "/api/policies/%2F/p", {"pattern": "", "definition": {"max-length": 9}})
        api.ok(
            "PUT", "/api/operator-policies/%2F/o", {"pattern": "", "definition": {"expires": 10**6}}
        )
    named = {"connection_name": "billing"}
    connections = [pika.BlockingConnection(with_properties(url, named)) for url in urls]
    for connection in connections:
        channel = connection.channel()
        channel.queue_declare("own", exclusive=True)
        for kind in ("classic", "quorum"):
            channel.queue_declare(kind, durable=True, arguments={"x-queue-type": kind})
            channel.basic_publish("", kind, b"x")
            channel.basic_consume(kind, lambda *delivery: None, arguments={"x-priority": 1})
    kinds = [
        *("overview", "nodes", "whoami", "vhosts", "users", "exchanges", "exchanges/%2F/amq.topic"),
        *("queues", "queues/detailed", "queues/%2F/classic", "queues/%2F/quorum", "queues/%2F/own"),
        *("connections", "connections/CONNECTION", "channels", "channels/CONNECTION%20(1)"),
        *("consumers", "bindings", "feature-flags", "deprecated-features", "nodes/NODE/memory"),
        "auth/attempts/NODE",
    ]

    def answer(api, kind):
        (connection,) = api.ok("GET", "/api/connections")
        path = kind.replace("CONNECTION", urllib.parse.quote(connection["name"]))
        return shape(api.ok("GET", "/api/" + path.replace("NODE", connection["node"])))

    def differences(kinds):
        for kind in kinds:
            ours, theirs = (answer(api, kind) for api in both)
            excused = ONLY_THEIRS + ("message_stats.",) * kind.startswith(NOT_COUNTED)
            lacking = {each for each in theirs - ours if not each[0].startswith(excused)}
            if lacking or ours - theirs:
                yield kind, sorted(lacking), sorted(ours - theirs)

    def compare(kinds):
        # RabbitMQ's figures appear some time after the things that they count.
        with contextlib.suppress(AssertionError):
            eventually(
                lambda: both[1].ok("GET", "/api/channels") and not any(differences(kinds)), 20
            )
        assert not (found := list(differences(kinds))), "\n".join(map(str, found))

    eventually(lambda: both[1].ok("GET", "/api/connections"))
    compare(kinds)
    for api, connection in zip(both, connections, strict=True):
        (found,) = api.ok("GET", "/api/connections")
        assert found["client_properties"].items() >= named.items()
        path = f"/api/connections/{urllib.parse.quote(found['name'])}"
        assert api("DELETE", path, None, {"X-Reason": "moving"}).status == 204
        with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="FORCED - moving"):
            connection.sleep(30)


def with_properties(url, properties):
    parameters = pika.URLParameters(url)
    parameters.client_properties = properties
    return parameters


def test_a_shovels_status_has_the_same_fields(both):
    for api in both:
        api.ok("PUT", "/api/vhosts/v")
        api.ok("PUT", "/api/parameters/shovel/v/s", {"value": SHOVEL})
        eventually(lambda api=api: "running" in [s["state"] for s in api.ok("GET", "/api/shovels")])
    ours, theirs = (api.ok("GET", "/api/shovels") for api in both)
    assert shape(ours) == shape(theirs)
    both[1].ok("DELETE", "/api/vhosts/v")
