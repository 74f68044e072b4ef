"""The Python clients, the admin API and the command line, with a token in place of a password."""

import asyncio
import itertools

import attrs
import pytest
import trustme

import parleymq
from parleymq import aio
from parleymq.admin import Admin
from parleymq.admin.connection import RelayedConnection
from parleymq.naming import Context
from parleymq.stacks.kit.plain import PlainCaller
from parleymq.stacks.kit.urls import Url, UrlError
from testbed.managing import MANAGEMENT_VERSIONS, admin_json, url_of
from testbed.proxy import Proxy
from testbed.stacks import REGISTRY
from testbed.waiting import eventually
from tests.support.actors import Explorer, Login
from tests.support.issuer import EVERY_RIGHT, running_issuer

ADMINISTRATOR = f"{EVERY_RIGHT} mq.tag:administrator"


@pytest.fixture(scope="module")
def issuer():
    with running_issuer() as running:
        yield running


@pytest.fixture
def router(issuer):
    with parleymq.Router(issuer.config(), admin_password="pw") as running:
        yield running


def short_then_long(issuer):
    """A function whose first token soon expires, and the list of what it has given."""
    given, lifetimes = [], itertools.chain([4], itertools.repeat(600))

    def token():
        given.append(issuer.token(ADMINISTRATOR, next(lifetimes)))
        return given[-1]

    return token, given


def test_every_version_takes_a_token(issuer, router):
    token = issuer.token(ADMINISTRATOR)
    for stack in REGISTRY.stacks("smqp"):
        with parleymq.connect(router.url, token=token, version=stack.version) as connection:
            connection.session().send("q", "hello")
    for version in MANAGEMENT_VERSIONS:
        with Admin(router.url, token=token, version=version) as admin:
            assert admin.get("/queues/q")["ready"] == len(REGISTRY.stacks("smqp"))
    with Context(router.url, token=token) as context:
        assert context.lookup("q") == "q"


def test_clients_come_back_with_a_fresh_token_and_keep_their_temporaries(issuer, router):
    (blocking, first), (managing, second), (waiting, third) = (
        short_then_long(issuer) for _ in range(3)
    )

    async def fetch():
        return waiting()

    async def use_asyncio():
        async with aio.connect(router.url, token=fetch) as other:
            await asyncio.to_thread(eventually, lambda: len(first) == len(third) == 2)
            await (await other.session()).send(temporary, "later")

    with (
        Admin(router.url, token=managing) as admin,
        parleymq.connect(router.url, token=blocking) as connection,
    ):
        session = connection.session()
        consumer = session.consumer(temporary := session.temporary_queue())
        asyncio.run(use_asyncio())
        assert consumer.receive(30).body == "later"
        admin.create("/queues/later")
    assert len(second) == 2


def test_a_token_function_that_fails_gives_its_error(router):
    with pytest.raises(ZeroDivisionError):
        parleymq.connect(router.url, token=lambda: 1 / 0)
    with pytest.raises(UrlError, match="not a JSON Web Token"):
        parleymq.connect(router.url, token=lambda: {"access_token": "x"})


def test_a_token_file_is_read_as_editors_save_it(issuer, router, tmp_path):
    file = tmp_path / "token"
    file.write_bytes(f"\ufeff{issuer.token(ADMINISTRATOR)} \r\n".encode())
    parleymq.connect(f"{router.url}?token_file={file}").close()
    (users,) = admin_json(router, "list /users", "--token-file", file)
    assert [row["name"] for row in users] == ["admin"]


def test_a_token_goes_over_tls(issuer, tmp_path):
    authority, token = trustme.CA(), issuer.token(ADMINISTRATOR)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "key")
    with parleymq.Router(issuer.config(), net_tls_certificate=tmp_path / "key") as router:
        url = f"smqps://127.0.0.1:{router.port}?ca_file={tmp_path}/ca.pem"
        with parleymq.connect(url, token=token), Admin(url, token=token) as admin:
            assert {row["user"] for row in admin.list("/connections", ["user"])} == {"ann"}


def test_no_secret_is_sent_in_the_clear_beyond_loopback(issuer):
    token, far = issuer.token(), "127.0.0.1,router.example"
    for url, given in (
        (f"smqp://{far}", token),
        (f"smqp://:{token}@{far}", None),
        (f"smqp://{far}?token_file=t", None),
        (f"smqp://ann:pw@{far}?mechanism=plain", None),
    ):
        with pytest.raises(UrlError, match=r"sent to router\.example only over TLS"):
            Url.parse(url).for_login(given)
        assert token not in repr(Url.parse(url.replace("smqp:", "smqps:")).for_login(given))


def test_a_router_that_relays_never_sees_a_token(issuer, router):
    token = issuer.token(ADMINISTRATOR)
    with (
        Proxy(router.port) as link,
        parleymq.Router(
            issuer.config(), name="entry", connect=url_of(link, "admin", "pw")
        ) as entry,
        Admin(entry.url, token=token) as admin,
    ):
        eventually(lambda: "router1" in admin.router_names())
        with pytest.raises(parleymq.AccessRefused, match="never sent through other routers"):
            admin.router("router1").list("/queues")
        assert [bool(each.problem) for each in admin.routers()] == [False, True]
        explorer = Explorer(entry, Login("", token), "/", None)
        asked = {"operation": "describe", "router": "router1"}
        answer = explorer.http("POST", "/explorer/ask", asked, explorer.session).value
        assert "never sent through other routers" in answer["reason"]
        admin.login("router1", "admin", "pw")
        admin.router("router1").create("/queues/relayed")
        assert not any(token[-40:].encode() in each.up for each in link.conversations)

        # A tool that would send one all the same is refused.
        relayed = RelayedConnection(admin._entry, "router1", admin._logins["router1"])
        relayed.options = attrs.evolve(relayed.options, plain=PlainCaller("", token))
        with pytest.raises(parleymq.AccessRefused, match="must use SCRAM"):
            relayed.logged_in()
