"""Which tokens log in, and how the router follows the issuer's keys."""

import base64
import concurrent.futures
import contextlib
import json
import logging
import ssl
import time

import jwt
import pika
import pytest
import trustme

import parleymq
from parleymq.admin import Admin
from parleymq.stacks.kit.plain import MAX_TOKEN_BYTES
from parleymq.swiftlets.auth.oauth.settings import check_url
from parleymq.swiftlets.kernel.kernel import StartError
from testbed import amqp091
from testbed.managing import url_of
from testbed.waiting import eventually
from testbed.web import Http, http_url
from tests.support.actors import Amqp091, Amqp10, Api, Explorer, Login, Native, Tool
from tests.support.issuer import EVERY_RIGHT, KEPT_GUEST, jwk, running_issuer

MANAGER = f"{EVERY_RIGHT} mq.tag:management"
DOORS = (Native, Amqp091, Amqp10, Tool, Explorer, Api)


def whoami(router, token):
    bearer = {"Authorization": f"Bearer {token}"}
    answer = Http(http_url(router), "")("GET", "/api/whoami", headers=bearer)
    return answer.value["name" if answer.status == 200 else "reason"]


def send_through(door, router, token):
    with contextlib.ExitStack() as cleanup:
        door(router, Login("anyone", token), "/", cleanup).send("q")


@pytest.fixture(scope="module")
def shared():
    with (
        running_issuer() as issuer,
        parleymq.Router(issuer.config(), admin_password="pw") as router,
    ):
        Http(http_url(router), "admin", "pw").ok("PUT", "/api/queues/%2F/q", {})
        yield issuer, router


def with_part(token, index, value):
    parts = token.split(".")
    parts[index] = base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")
    return ".".join(parts)


def claims_of(token):
    return jwt.decode(token, options={"verify_signature": False})


BAD = {
    "has expired": lambda make: make(seconds=-1),
    "is not valid yet": lambda make: make(nbf=time.time() + 600),
    "another audience": lambda make: make(aud=["other"]),
    "another issuer": lambda make: make(iss="https://other.example"),
    "lacks the claim exp": lambda make: make(exp=None),
    "lacks the claim aud": lambda make: make(aud=None),
    "lacks the claim iss": lambda make: make(iss=None),
    "is unsigned": lambda make: jwt.encode(claims_of(make()), None, "none"),
    "algorithm is not accepted": lambda make: jwt.encode(
        claims_of(make()), jwk("first")["n"], "HS256", {"kid": "first"}
    ),
    "is malformed": lambda make: make(exp="never"),
    "names no user": lambda make: make(sub=None),
    "'admin', which is one of the router's own": lambda make: make(sub="admin"),
    "'guest', which is one of the router's own": lambda make: make(sub="guest"),
    "over the limit": lambda make: make(padding="x" * (MAX_TOKEN_BYTES * 3 // 4)),
}


@pytest.mark.parametrize("reason", BAD)
def test_a_bad_token_is_refused_at_every_door_and_never_logged(shared, reason, caplog):
    issuer, router = shared
    caplog.set_level(logging.DEBUG, "parleymq")
    token = BAD[reason](lambda **claims: issuer.token(MANAGER, **claims))
    assert reason in whoami(router, token)
    for door in DOORS:
        with pytest.raises((parleymq.AccessRefused, pika.exceptions.AMQPError, AssertionError)):
            send_through(door, router, token)
    assert reason in caplog.text
    ours = [record.getMessage() for record in caplog.records if record.name.startswith("parleymq")]
    assert not any(part[:30] in str(ours) for part in token.split(".") if part)


def test_a_token_that_was_altered_is_refused(shared):
    issuer, router = shared
    token = issuer.token(MANAGER)
    assert "not signed with a key" in whoami(
        router, with_part(token, 1, claims_of(token) | {"a": 1})
    )
    for header in ({"alg": ["RS256"]}, {"alg": "RS256", "kid": {}}, {"alg": "ES256"}):
        assert whoami(router, with_part(token, 0, header)).startswith("the token is")


@pytest.mark.parametrize("door", DOORS)
def test_the_largest_token_fits_every_door(shared, door):
    issuer, router = shared
    room = MAX_TOKEN_BYTES - len(issuer.token(MANAGER, padding="")) - 1
    send_through(door, router, issuer.token(MANAGER, padding="x" * (room * 3 // 4)))


def test_each_kind_of_key_works_and_unusable_ones_are_passed_over(issuer):
    kinds = ("PS384", "ES256", "EdDSA")
    unusable = [7, {"kty": "RSA"}, {"kty": "oct", "k": "YQ"}, jwk("first") | {"use": "enc"}]
    unusable += [{"kty": "oct"}, jwk("first", private=True), jwk("first") | {"alg": "none"}]
    issuer.keys = unusable + [jwk(kind, kind) for kind in kinds]
    with parleymq.Router(issuer.config(keys_refresh_ms=100)) as router:
        for kind in kinds:
            assert whoami(router, issuer.token(MANAGER, key=kind, algorithm=kind)) == "ann"
        assert "not signed with a key" in whoami(router, issuer.token(MANAGER))


def test_a_new_key_works_at_once_and_unknown_keys_share_fetches(issuer):
    with parleymq.Router(issuer.config(keys_refresh_ms=600_000)) as router:
        assert whoami(router, issuer.token(MANAGER)) == "ann"
        issuer.keys.append(jwk("second"))
        assert whoami(router, issuer.token(MANAGER, key="second")) == "ann"
        before, stranger = issuer.fetches, issuer.token(MANAGER, key="third")
        with concurrent.futures.ThreadPoolExecutor(30) as pool:
            answers = set(pool.map(lambda _: whoami(router, stranger), range(30)))
        assert answers == {"the token is not signed with a key that its issuer publishes"}
        assert issuer.fetches - before < 10


def test_a_withdrawn_key_logs_in_no_more_and_ends_its_connections(issuer):
    with parleymq.Router(issuer.config(keys_refresh_ms=100)) as router:
        token = issuer.token(MANAGER)
        connection = pika.BlockingConnection(pika.URLParameters(url_of(router, "x", token, "amqp")))
        issuer.keys = []
        with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="were revoked"):
            connection.sleep(30)
        assert "not signed with a key" in whoami(router, token)


def test_an_issuer_that_hangs_holds_up_neither_the_start_nor_local_users_nor_the_stop(issuer):
    issuer.answering.clear()
    config = issuer.config(timeout_ms=3_600_000)
    with parleymq.Router(config, admin_password="pw") as router, amqp091.Peer(router.port) as peer:
        response = f"\0\0{issuer.token()}"
        peer.greet().send(pika.spec.Connection.StartOk({}, "PLAIN", response), 0)
        Http(http_url(router), "admin", "pw").ok("PUT", "/api/queues/%2F/q", {})
        for door in DOORS:
            with contextlib.ExitStack() as cleanup:
                door(router, "admin", "/", cleanup).send("q")


def test_known_keys_outlast_the_issuer_and_it_is_found_again(issuer, caplog):
    with parleymq.Router(issuer.config(timeout_ms=300, keys_refresh_ms=100)) as router:
        eventually(lambda: whoami(router, issuer.token(MANAGER)) == "ann")
        issuer.answering.clear()
        issuer.keys.append(jwk("second"))
        assert "cannot fetch that key" in whoami(router, issuer.token(MANAGER, key="second"))
        assert "took too long" in caplog.text
        assert whoami(router, issuer.token(MANAGER)) == "ann"
        issuer.answering.set()
        eventually(lambda: whoami(router, issuer.token(MANAGER, key="second")) == "ann")


def test_the_issuers_certificate_is_verified(tmp_path, caplog):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with running_issuer(context) as issuer:
        with parleymq.Router(issuer.config(ca_file=str(tmp_path / "ca.pem"))) as router:
            assert whoami(router, issuer.token(MANAGER)) == "ann"
        with parleymq.Router(issuer.config()) as router:
            assert "cannot fetch" in whoami(router, issuer.token(MANAGER))
    assert "certificate verify failed" in caplog.text


def test_a_provider_with_another_name_is_not_believed(issuer, caplog):
    issuer.metadata["issuer"] = f"{issuer.url}/other"
    with parleymq.Router(issuer.config()) as router:
        assert "cannot fetch" in whoami(router, issuer.token(MANAGER))
    assert "calls itself" in caplog.text
    with parleymq.Router(issuer.config(jwks_url=f"{issuer.url}/keys")) as router:
        assert whoami(router, issuer.token(MANAGER)) == "ann"


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"audience": ""}, "both needed"),
        ({"issuer": ""}, "both needed"),
        ({"jwks_url": "ftp://127.0.0.1/keys"}, "must begin with https://"),
        ({"algorithms": ["RS256", "none"]}, "oauth.algorithms"),
        ({"scope_aliases": {"a": ["read:*/*"]}}, "must begin 'mq.'"),
        ({"scope_aliases": {"a": ["mq.read:*"]}}, "is not a scope"),
        ({"user_limits": {"max-queues": 1}}, "has no limit 'max-queues'"),
        ({"login_scopes": ["profile"]}, "needs oauth.client_id"),
        ({"ca_file": "missing.pem"}, "missing.pem"),
    ],
)
def test_wrong_settings_stop_the_start(issuer, settings, problem):
    with pytest.raises(StartError, match=problem):
        parleymq.Router(issuer.config(**settings)).start()


def test_plain_http_is_for_loopback_only():
    check_url("http://localhost:8080/realm")
    with pytest.raises(ValueError, match="must begin with https://"):
        check_url("http://login.example/realm")


def test_a_router_without_an_issuer_says_so(router, issuer):
    assert "takes no tokens" in whoami(router, issuer.token())
    assert "not a JSON Web Token" in whoami(router, "opaque")


def test_single_sign_on_ends_the_guest_unless_it_is_kept(issuer):
    with parleymq.Router(issuer.config()) as router:
        assert Http(http_url(router))("GET", "/api/whoami").status == 401
        with pytest.raises(parleymq.AccessRefused, match="single sign-on"):
            parleymq.connect(router.url)
        with amqp091.Peer(router.port) as peer, pytest.raises(amqp091.Refusal):
            peer.greet().log_in(mechanism="ANONYMOUS", response=b"")
    with parleymq.Router(issuer.config() | KEPT_GUEST) as router:
        parleymq.connect(router.url).close()


@pytest.mark.parametrize("door", [Native, Amqp091, Amqp10])
def test_each_user_of_a_token_has_the_user_limits(issuer, door):
    config = issuer.config(user_limits={"max-connections": 1})
    with parleymq.Router(config) as router, contextlib.ExitStack() as cleanup:
        for name in ("ann", "bob"):
            door(router, Login("x", issuer.token(sub=name)), "/", cleanup).send("q")
        with pytest.raises(Exception, match="user connection limit"):
            door(router, Login("x", issuer.token()), "/", cleanup).send("q")


def test_logins_that_strangers_begin_ask_the_provider_nothing(issuer):
    issuer.metadata["authorization_endpoint"] = f"{issuer.url}/authorize"
    with parleymq.Router(issuer.config(client_id="explorer", keys_refresh_ms=600_000)) as router:
        assert whoami(router, issuer.token(MANAGER)) == "ann"
        for _ in range(10):
            begun = Http(http_url(router), "").ok("POST", "/explorer/sign-on", {"page": "/"})
            assert begun["result"]["url"].startswith(f"{issuer.url}/authorize?")
    assert issuer.discoveries == 1


@pytest.mark.parametrize("door", [Native, Amqp091, Amqp10, Tool, Api])
@pytest.mark.parametrize("pasted", ["{}\r\n", "Bearer {}", " bearer {}\n"])
def test_a_token_may_come_with_its_line_end_or_its_scheme(shared, door, pasted):
    issuer, router = shared
    token = pasted.format(issuer.token(MANAGER))
    if door in (Native, Tool):
        login = parleymq.connect if door is Native else Admin
        login(router.url, token=token).close()
    else:
        send_through(door, router, token)


def test_a_refusal_shows_the_claim_beside_the_setting(shared):
    issuer, router = shared
    assert "'account', and oauth.audience is 'mq'" in whoami(router, issuer.token(aud="account"))
    both = f"'{issuer.url}/', and oauth.issuer is '{issuer.url}'"
    assert both in whoami(router, issuer.token(iss=f"{issuer.url}/"))


def test_the_log_names_scopes_that_give_nothing(shared, caplog):
    issuer, router = shared
    whoami(router, issuer.token(f"openid other.read:x {MANAGER}"))
    assert "scope" not in caplog.text
    whoami(router, issuer.token(f"{MANAGER} mq.raed:*/*"))
    assert "scopes that mean nothing: ['mq.raed:*/*']" in caplog.text
    whoami(router, issuer.token("read:*/*"))
    assert "no scope that begins with 'mq.' or is an alias; it has ['read:*/*']" in caplog.text
