"""Logins against a real slapd."""

import concurrent.futures
import contextlib
import socket

import pytest
import trustme

import parleymq
from parleymq.swiftlets.kernel.kernel import StartError
from testbed.proxy import Proxy
from testbed.waiting import eventually
from testbed.web import Http, http_url
from tests.support.actors import Explorer, Login
from tests.support.slapd import PEOPLE, group, slapd

MEMBERS = {"ann": {"shop", "ops"}, "bob": {"shop"}, "eve": set(), "admin": {"ops"}}
MEMBERS |= {"o'(neil),*ü": {"ops"}}
GROUPS = {
    group("shop"): ["configure:%2F/{username}.*", "write:%2F/{username}.*"],
    "CN=Ops, OU=Groups, DC=Example": ["tag:monitoring"],
}
WRONG = "wrong user name or password"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with slapd(tmp_path_factory.mktemp("slapd"), MEMBERS) as running:
        yield running


def router_with(server, **settings):
    config = {"ldap": server.settings | {"groups": GROUPS} | settings}
    return parleymq.Router(config, admin_password="own")


def whoami(router, name, password="pw"):
    answer = Http(http_url(router), name, password)("GET", "/api/whoami")
    return answer.value["name" if answer.status == 200 else "reason"]


AS_THE_USER = {"user_dn": f"uid={{username}},{PEOPLE}", "bind_dn": "", "bind_password_file": ""}


@pytest.mark.parametrize("settings", [{}, {"group_base": ""}, AS_THE_USER], ids=str)
def test_groups_give_rights_and_tags(server, settings):
    with router_with(server, **settings) as router:
        assert whoami(router, "ann") == whoami(router, " ANN") == "ann"
        assert whoami(router, "o'(neil),*ü") == "o'(neil),*ü"
        assert "that needs one of the tags" in whoami(router, "bob")
        url = f"smqp://{{}}:pw@127.0.0.1:{router.port}?mechanism=plain"
        with parleymq.connect(url.format("bob")) as connection:
            connection.session().send("bob.orders", "mine")
            with pytest.raises(parleymq.AccessRefused):
                connection.session().send("ann.orders", "hers")
        with pytest.raises(parleymq.AccessRefused, match="access to vhost"):
            parleymq.connect(url.format("eve"))
        for name in ("nobody", "a*", "*", "ann)(uid=*", f"ann,{PEOPLE}", "ann\0", " ", "Admin"):
            assert whoami(router, name) == WRONG, name
        for password in ("", "wrong", "pw\0", "p\xadw", "x" * 2000):
            assert whoami(router, "ann", password) == WRONG, password
        assert (whoami(router, "admin"), whoami(router, "admin", "own")) == (WRONG, "admin")


def test_ldap_ends_the_guest_and_its_users_have_the_user_limits(server):
    settings = server.settings | {"groups": GROUPS, "user_limits": {"max-channels": 1}}
    with parleymq.Router({"ldap": settings}) as router:
        assert "single sign-on" in whoami(router, "guest", "guest")
        with parleymq.connect(f"smqp://bob:pw@127.0.0.1:{router.port}?mechanism=plain") as bob:
            bob.session().send("bob.orders", "first")
            with pytest.raises(parleymq.LimitExceeded):
                bob.session().send("bob.orders", "second")


def test_the_explorer_tries_no_password_of_ldap_at_other_routers(server):
    with (
        parleymq.Router(name="far") as far,
        parleymq.Router({"ldap": server.settings | {"groups": GROUPS}}, connect=far.url) as entry,
    ):
        explorer = Explorer(entry, Login("ann"), "/", None)

        def reason():
            asked = {"operation": "describe", "router": "far"}
            return explorer.http("POST", "/explorer/ask", asked, explorer.session).value["reason"]

        eventually(lambda: "no route" not in reason())
        assert "never sent through other routers" in reason()


def test_the_user_filter_keeps_people_out(server):
    with router_with(server, user_filter="(!(uid=ann))") as router:
        assert whoami(router, "ann") == WRONG
        assert "tags" in whoami(router, "bob")


@pytest.mark.parametrize("scheme", ["ldap", "ldaps"])
def test_tls_hides_the_password_and_is_verified(server, scheme, tmp_path, caplog):
    port = int((server.url if scheme == "ldap" else server.tls_url).rpartition(":")[2])
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    with Proxy(port) as proxy:
        for host, authority, problem in (
            ("127.0.0.1", server.ca_file, ""),
            ("127.0.0.1", str(tmp_path / "other.pem"), "unable to get local issuer"),
            ("localhost", server.ca_file, "Hostname mismatch"),
        ):
            urls = [f"{scheme}://{host}:{proxy.port}"]
            with router_with(server, urls=urls, ca_file=authority) as router:
                assert whoami(router, "ann") == (WRONG if problem else "ann")
            assert problem in caplog.text
        assert proxy.conversations
        assert not any(b"reading" in each.up for each in proxy.conversations)


def test_a_server_beyond_loopback_must_start_tls(server, monkeypatch, caplog):
    monkeypatch.setattr("parleymq.swiftlets.auth.ldap.connection.is_loopback_host", lambda _: False)
    with router_with(server) as router:
        assert whoami(router, "ann") == WRONG
    assert "certificate verify failed" in caplog.text
    with router_with(server, allow_plain=True) as router:
        assert whoami(router, "ann") == "ann"


@pytest.mark.parametrize("scheme", ["ldap", "ldaps"])
def test_the_next_server_is_tried_and_then_preferred(server, scheme):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        urls = [f"{scheme}://127.0.0.1:{silent.getsockname()[1]}", server.url]
        with router_with(server, urls=urls, timeout_ms=2000) as router:
            assert [whoami(router, "ann") for _ in range(3)] == ["ann"] * 3
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_a_server_that_hangs_is_asked_in_parallel_and_holds_up_no_local_user(server):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        urls = [f"ldap://127.0.0.1:{silent.getsockname()[1]}"]
        with (
            router_with(server, urls=urls, timeout_ms=3_600_000) as router,
            concurrent.futures.ThreadPoolExecutor(32) as pool,
        ):
            waiting = [pool.submit(whoami, router, "ann") for _ in range(32)]
            with contextlib.ExitStack() as held:
                for _ in waiting:
                    held.enter_context(silent.accept()[0])
                assert whoami(router, "admin", "own") == "admin"
                parleymq.connect(f"smqp://admin:own@127.0.0.1:{router.port}").close()
                assert not any(each.done() for each in waiting)
            assert {each.result() for each in waiting} == {WRONG}


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"urls": []}, "are all needed"),
        ({"urls": ["http://127.0.0.1"]}, "each of ldap.urls"),
        ({"urls": ["ldap://127.0.0.1:x"]}, "Port could not"),
        ({"bind_password_file": ""}, "go together"),
        ({"user_filter": "uid=ann"}, "is not a filter"),
        ({"group_filter": "(cn=*)"}, "must hold"),
        ({"groups": {"ops": []}}, "by its DN"),
        ({"groups": {group("ops"): ["read:*/{user}.*"]}}, "no variable {user}"),
        ({"groups": {group("ops"): ["read:*/${username}.*"]}}, "without the dollar"),
        (AS_THE_USER | {"user_dn": "uid=${username},dc=example"}, "without the dollar"),
        ({"group_filter": "(member=${dn})"}, "without the dollar"),
        ({"user_filter": "(uid={username})"}, "name_attribute"),
        ({"groups": {group("ops"): ["read://q/k"]}}, "is not a scope"),
    ],
)
def test_wrong_settings_stop_the_start(server, settings, problem):
    with pytest.raises(StartError, match=problem):
        router_with(server, **settings).start()


def test_a_wrong_password_of_the_reader_is_logged(server, tmp_path, caplog):
    (tmp_path / "reader").write_text("stale")
    (tmp_path / "reader").chmod(0o600)
    with router_with(server, bind_password_file=str(tmp_path / "reader")) as router:
        assert whoami(router, "ann") == WRONG
    assert "the password of ldap.bind_dn is wrong" in caplog.text


def test_the_log_shows_the_groups_of_a_user_that_gets_no_scope(server, caplog):
    with router_with(server, groups={group("opps"): ["tag:monitoring"]}) as router:
        whoami(router, "bob", "wrong")
        assert "ldap.groups" not in caplog.text
        whoami(router, "bob")
    assert f"'bob' has no scope from ldap.groups; its groups are {[group('shop')]}" in caplog.text


def test_a_native_login_by_scram_is_told_to_use_plain(server):
    with router_with(server) as router:
        for name in ("bob", "nobody", "admin"):
            with pytest.raises(parleymq.AccessRefused, match=r"\?mechanism=plain"):
                parleymq.connect(f"smqp://{name}:pw@127.0.0.1:{router.port}")
