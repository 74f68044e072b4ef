"""A directory's users send and receive. They manage or link only if it says that it grants tags."""

import concurrent.futures

import pika
import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.naming import Context, Factory
from testbed.waiting import eventually
from testbed.web import Http, http_url
from tests.support.plugins import install  # noqa: F401

PLUGIN = """
from parleymq.plugin import hookimpl
from parleymq.plugin.router import Directory, User, Verifier

BOSS = User(name="boss", verifier=Verifier.of("pw"), tags=("administrator", "router"))


class Staff(Directory):
    def find(self, name):
        return BOSS if name == "boss" else None

    def check_password(self, name, password):
        if password == "pw":
            return User(name=name.lower(), verifier=None, tags=("administrator",))


@hookimpl
def parleymq_directories():
    return [Staff]
"""
REASON = "it comes from a directory plugin"


@pytest.fixture
def router(install):  # noqa: F811
    with parleymq.Router(plugin=install("staff", PLUGIN), admin_password="own") as running:
        yield running


def url(router, login="boss:pw", scheme="smqp"):
    return f"{scheme}://{login}@127.0.0.1:{router.port}"


@pytest.mark.parametrize("name", ["boss", "clerk"])
def test_a_directorys_administrator_is_refused_over_http(router, name):
    api = Http(http_url(router), name, "pw")
    answer = api("PUT", "/api/vhosts/mine", {})
    assert answer.status == 401
    assert REASON in answer.value["reason"]
    assert (
        REASON in api("POST", "/explorer/login", {"user": name, "password": "pw"}).value["reason"]
    )


def test_it_sends_but_does_not_administer(router):
    with parleymq.connect(url(router)) as connection:
        connection.session().send("orders", "hello")
    with pytest.raises(parleymq.AccessRefused, match=REASON):
        Admin(url(router)).list("/queues")
    with pytest.raises(parleymq.AccessRefused, match=REASON):
        Context(url(router)).bind("elsewhere", Factory(hosts="127.0.0.1:1"))


def test_it_does_not_link(router, caplog):
    with parleymq.Router(name="other", connect=url(router)):
        eventually(lambda: f"may not link: {REASON}" in caplog.text, 10)


def test_it_does_not_manage_through_another_router(router):
    link = url(router, "admin:own")
    with parleymq.Router(name="entry", connect=link) as entry, Admin(entry.url) as admin:
        eventually(lambda: "router1" in admin.router_names())
        admin.login("router1", "boss", "pw")
        with pytest.raises(parleymq.AccessRefused, match=REASON):
            admin.router("router1").list("/queues")


def test_a_directory_cannot_answer_with_one_of_the_routers_own_users(router):
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        pika.BlockingConnection(pika.URLParameters(url(router, "ADMIN:pw", "amqp")))


def test_its_connection_ends_when_one_of_the_routers_own_users_takes_its_name(router):
    connection = pika.BlockingConnection(pika.URLParameters(url(router, scheme="amqp")))
    api = Http(http_url(router), "admin", "own")
    assert api("PUT", "/api/users/boss", {"password": "new", "tags": "administrator"}).status == 201
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="rights of 'boss'"):
        connection.sleep(10)


PARALLEL = """
import threading

from parleymq.plugin import hookimpl
from parleymq.plugin.router import Directory, User


class Careless(Directory):
    busy = threading.Lock()

    def check_password(self, name, password):
        assert self.busy.acquire(blocking=False)
        threading.Event().wait(0.005)
        self.busy.release()


class Trusted(Directory):
    thread_safe = True
    grants_tags = True
    together = threading.Barrier(20)

    def check_password(self, name, password):
        self.together.wait(60)
        return User(name=name, verifier=None, tags=("administrator",))


@hookimpl
def parleymq_directories():
    return [Careless, Trusted]
"""


def test_only_a_thread_safe_directory_is_asked_in_parallel_and_it_may_grant_tags(install):  # noqa: F811
    def manage(number):
        with Admin(url(router, f"u{number}:pw") + "?mechanism=plain", timeout=60) as admin:
            return admin.create(f"/vhosts/v{number}")

    with (
        parleymq.Router(plugin=install("parallel", PARALLEL)) as router,
        concurrent.futures.ThreadPoolExecutor(20) as pool,
    ):
        assert list(pool.map(manage, range(20))) == [f"v{number}" for number in range(20)]
