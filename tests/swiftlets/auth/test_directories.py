"""A directory's users send and receive. No tag lets them manage or link, at any entrance."""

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
