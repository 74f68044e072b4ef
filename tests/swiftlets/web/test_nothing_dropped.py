"""What a change asks for, in its body or its query, is done or refused by name."""

import pytest

from testbed.web import TAKE, message

QUEUE, USER = "/queues/%2F/q", {"password": "pw", "tags": "administrator"}
POLICY = {"pattern": "", "definition": {"max-length": 1}}


@pytest.mark.parametrize(
    ("method", "path", "body", "name"),
    [
        ("PUT", "/vhosts/v", {"tracing": True}, "tracing"),
        ("PUT", "/vhosts/v", {"limits": {"max-channels": 1}}, "max-channels"),
        ("PUT", "/vhosts/v", {"defaultQueueType": "quorum"}, "default_queue_type"),
        ("PUT", "/users/u", USER | {"limits": {"max-connections": "1"}}, "max-connections"),
        ("PUT", "/users/u", USER | {"permissions": {"/": {"read": ".*"}}}, "configure"),
        ("PUT", "/users/u", USER | {"password_hash": "AAAA"}, "password_hash"),
        ("PUT", "/queues/%2F/new", {"exclusive": True}, "exclusive"),
        ("PUT", "/queues/%2F/new", {"passive": True}, "passive"),
        ("PUT", "/queues/%2F/new", {"auto-delete": True}, "auto_delete"),
        ("PUT", "/queues/%2F/new", {"type": "jms"}, "queue-type"),
        ("PUT", "/exchanges/%2F/new", {"type": "topic", "passive": True}, "passive"),
        ("PUT", "/policies/%2F/p", POLICY | {"apply_to": "exchanges"}, "apply-to"),
        ("POST", "/bindings/%2F/e/amq.topic/q/q", {"routingKey": "a"}, "routing_key"),
        ("POST", "/definitions?dry_run=true", {"queues": [{"name": "new"}]}, "dry_run"),
        ("POST", "/definitions/%2F", {"queues": [], "limits": {"max_queues": 1}}, "max_queues"),
        ("POST", "/definitions/%2F", {"queues": [], "users": [USER | {"name": "u"}]}, "users"),
        ("DELETE", f"{QUEUE}?if_empty=true", None, "if_empty"),
        ("DELETE", f"{QUEUE}?if-empty=1", None, "true or false"),
        ("DELETE", f"{QUEUE}?if-empty=True", None, "not empty"),
        ("DELETE", f"{QUEUE}/contents?count=1", None, "count"),
    ],
)
def test_it_is_refused_and_nothing_changes(api, method, path, body, name):
    api.ok("PUT", f"/api{QUEUE}")
    api.ok("POST", "/api/exchanges/%2F/amq.default/publish", message("q"))
    before = api.ok("GET", "/api/definitions")
    answer = api(method, f"/api{path}", body)
    assert answer.status == 400
    assert name in answer.value["reason"]
    assert api.ok("GET", "/api/definitions") == before
    assert api.ok("GET", f"/api{QUEUE}")["messages"] == 1


def test_it_is_honoured(api):
    api.ok("PUT", f"/api{QUEUE}", {"type": "quorum", "node": "rabbit@a", "exclusive": False})
    api.ok("PUT", f"/api{QUEUE}", queue := api.ok("GET", f"/api{QUEUE}"))
    assert queue["type"] == "quorum"
    api.ok("POST", "/api/exchanges/%2F/amq.default/publish", message("q"))
    assert api.ok("POST", f"/api{QUEUE}/get", TAKE | {"truncate": 0})[0]["payload"] == ""
    api.ok("DELETE", f"/api{QUEUE}?if-empty=true&if-unused=false")


def test_the_definitions_of_one_vhost_carry_its_default_queue_type(api):
    about = {"description": "Shop", "tags": "eu", "tracing": False}
    api.ok("PUT", "/api/vhosts/old", about | {"metadata": {"default_queue_type": "quorum"}})
    api.ok("PUT", "/api/vhosts/new")
    api.ok("POST", "/api/definitions/new", api.ok("GET", "/api/definitions/old"))
    assert api.ok("GET", "/api/vhosts/new")["default_queue_type"] == "quorum"


def test_an_empty_queue_type_names_none(api):
    """The Go client rabbit-hole, and so Terraform, sends it with every declaration."""
    for _ in range(2):
        api.ok("PUT", f"/api{QUEUE}", {"type": "", "arguments": {"x-queue-type": "quorum"}})
        api.ok("PUT", "/api/queues/%2F/plain", {"type": "", "durable": True})
    assert [queue["type"] for queue in api.ok("GET", "/api/queues")] == ["classic", "quorum"]


def test_the_definitions_of_one_protected_vhost_are_imported(api):
    """RabbitMQ writes the protection into such a file, and does not act on it there."""
    about = {"protected_from_deletion": True, "default_queue_type": "quorum"}
    api.ok("POST", "/api/definitions/%2F", {"metadata": about, "queues": [{"name": "q"}]})
    assert api.ok("GET", f"/api{QUEUE}")["type"] == "quorum"
    assert not api.ok("GET", "/api/vhosts/%2F")["protected_from_deletion"]
