import re
import ssl

import pytest
import trustme

import parleymq
from parleymq.swiftlets.web.rabbitmq import routes
from testbed.web import EVERYTHING, TAKE, Http, http_url, message

ENDPOINTS = [(method, path) for table in routes.TABLES for method, path, _ in table.entries]
ANY_BODY = {
    **message("secret-name"),
    **TAKE,
    **EVERYTHING,
    "tags": "administrator",
    "password": "new",
    "pattern": ".*",
    "definition": {"max-length": 0},
    "value": {"src-queue": "secret-name", "dest-queue": "out"},
    "queues": [{"name": "imported", "vhost": "/", "durable": True}],
}


def filled(path, vhost, name):
    known = {"vhost": vhost, "kind": "q", "end": "source", "port": "1"}
    known |= {"scale": "relative", "node": "router1"}
    return "/api" + re.sub(r"\{(\w+)(:[^/]*)?\}", lambda part: known.get(part[1], name), path)


def state(root):
    return root.ok("GET", "/api/definitions"), root.ok("GET", "/api/queues?columns=name,messages")


@pytest.fixture
def stocked(root):
    root.ok("PUT", "/api/vhosts/shop")
    root.ok("PUT", "/api/queues/%2F/secret-name")
    root.ok("PUT", "/api/exchanges/%2F/secret-name", {"type": "fanout"})
    root.ok("POST", "/api/bindings/%2F/e/secret-name/q/secret-name", {})
    root.ok("PUT", "/api/policies/%2F/secret-name", {"pattern": "x", "definition": {"expires": 9}})
    root.ok("POST", "/api/exchanges/%2F/secret-name/publish", message("", "secret-body"))


def log_in(api, user="guest", password="guest"):
    answer = api("POST", "/explorer/login", {"user": user, "password": password})
    cookie = answer.headers["Set-Cookie"]
    return {"Cookie": cookie.split(";")[0], "X-Explorer-Proof": answer.value["result"]}, cookie


def ask(api, headers, operation="session", **fields):
    return api("POST", "/explorer/ask", {"operation": operation, **fields}, headers).value


def test_everything_but_health_needs_a_login(api):
    for stranger in (Http(api.url, ""), Http(api.url, "guest", "wrong")):
        for method, path in ENDPOINTS:
            assert stranger(method, filled(path, "%2F", "x"), {}).status == 401, path
        assert stranger("GET", "/metrics").status == 401
        assert stranger("GET", "/health/ready").status == 200
        assert ask(stranger, {})["logged_out"]


def test_guest_ends_with_the_first_user_and_is_not_let_in_through_a_proxy(api):
    assert api("GET", "/api/whoami", None, {"X-Forwarded-For": "192.0.2.1"}).status == 401
    root = api.add_user("root", "administrator")
    assert "only until a first user" in api("GET", "/api/whoami").value["reason"]
    assert root.add_user("app", "", "%2F")("GET", "/api/whoami").status == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
    ],
)
def test_a_web_page_cannot_drive_the_router(api, headers):
    assert api("PUT", "/api/queues/%2F/made", {}, headers).status == 403
    assert api.ok("GET", "/api/queues") == []


def test_host_names_are_a_setting_that_the_refusal_names():
    with parleymq.Router(http_host=["MQ.example"]) as router:
        api = Http(http_url(router))
        for host in ("mq.example:443", "localhost", "[::1]:80"):
            assert api("GET", "/api/whoami", None, {"Host": host}).status == 200
        assert "--http-host" in api("GET", "/", None, {"Host": "other.example"}).value["reason"]


def test_a_session_needs_cookie_and_proof_and_ends_with_its_password(root):
    stranger = Http(root.url, "")
    root.add_user("ann", "management", "%2F")
    headers, cookie = log_in(stranger, "ann", "ann-secret")
    assert "HttpOnly" in cookie and "SameSite=Strict" in cookie
    assert ask(stranger, headers)["result"]["user"] == "ann"
    assert all(ask(stranger, {name: value})["logged_out"] for name, value in headers.items())
    root.ok("PUT", "/api/users/ann", {"password": "other", "tags": "management"})
    assert ask(stranger, headers)["logged_out"]
    headers, _ = log_in(stranger, "ann", "other")
    stranger("POST", "/explorer/logout", {}, headers)
    assert ask(stranger, headers)["logged_out"]


def test_tls_serves_https_with_a_secure_cookie(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "c")
    with parleymq.Router(net_tls_certificate=tmp_path / "c") as router:
        assert "Secure" in log_in(Http(http_url(router), tls=context))[1]


def test_a_monitoring_user_looks_and_changes_nothing(root, stocked):
    watcher, before = root.add_user("watcher", "monitoring", "%2F"), state(root)
    assert "secret-name" in watcher.ok("GET", "/metrics")
    for kind in ("overview", "nodes", "queues", "exchanges", "bindings", "connections", "vhosts"):
        watcher.ok("GET", f"/api/{kind}")
    for method, path in ENDPOINTS:
        for name in ("secret-name", "new") if method != "GET" else ():
            assert watcher(method, filled(path, "%2F", name), ANY_BODY).status in (401, 404), path
    assert state(root) == before


def test_a_user_of_one_vhost_sees_and_changes_nothing_in_another(router, root, stocked):
    tenant, before = root.add_user("tenant", "policymaker", "shop"), state(root)
    with parleymq.connect(f"smqp://root:root-secret@127.0.0.1:{router.port}"):
        for method, path in ENDPOINTS:
            answer = tenant.send(method, filled(path, "%2F", "secret-name"), ANY_BODY)
            if method != "GET" or "{vhost}" in path:
                assert answer.status == 401, path
            elif answer.status == 200:
                assert "secret" not in answer.value and "root" not in answer.value, path
    assert tenant.ok("GET", "/api/overview")["queue_totals"]["messages"] == 0
    assert tenant("GET", "/metrics").status == 401
    headers, _ = log_in(tenant, "tenant", "tenant-secret")
    assert ask(tenant, headers)["result"]["vhosts"] == ["shop"]
    for operation in ("list", "get", "delete"):
        assert ask(tenant, headers, operation, path="/queues/secret-name")["status"] == 401
    assert state(root) == before
    assert tenant("PUT", "/api/queues/shop/own").status == 201


@pytest.mark.parametrize(
    "body",
    [b"{", b"[]", b"\xff", b'{"a": "\\ud800"}', b"[" * 100_000, b'{"a": 1' + b"0" * 30 + b"}"],
    ids=lambda body: repr(body[:12]),
)
def test_bad_json_is_refused(api, body):
    assert api("PUT", "/api/queues/%2F/q", body).status == 400


@pytest.mark.parametrize("wrong", [-1, "text", [[]], {"a": {}}])
def test_fields_of_the_wrong_type_never_crash_a_request(root, stocked, wrong):
    for method, path in ENDPOINTS:
        if method in ("PUT", "POST") and "/users/" not in path:
            for field in (*ANY_BODY, "arguments", "durable", "type", "priority", "truncate"):
                body = ANY_BODY | {field: wrong}
                assert root(method, filled(path, "%2F", "secret-name"), body).status < 500


def test_an_unexpected_failure_is_logged_and_answered_like_any_refusal(monkeypatch, caplog):
    def fail(request):
        raise RuntimeError("a private detail")

    monkeypatch.setattr("parleymq.swiftlets.web.guard._check_origin", fail)
    with parleymq.Router() as router:
        answer = Http(http_url(router))("GET", "/api/overview")
    assert (answer.status, answer.headers["X-Content-Type-Options"]) == (500, "nosniff")
    assert answer.headers["Server"] == "ParleyMQ"
    assert "a private detail" in caplog.text and "private" not in str(answer.value)
