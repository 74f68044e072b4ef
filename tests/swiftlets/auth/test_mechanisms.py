"""A Swiftlet adds a SASL mechanism, whose principals the router knows nothing else about."""

import time

import pika
import pytest

import parleymq
from parleymq.negotiation import PluginError
from parleymq.swiftlets.auth.mechanisms import Plain
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from testbed.waiting import eventually
from tests.support.plugins import install  # noqa: F401

PLUGIN = """
from parleymq.plugin import hookimpl
from parleymq.plugin.router import Permission, Swiftlet, User
from parleymq.swiftlets.auth.principal import Principal
from parleymq.swiftlets.auth.sasl import Mechanism
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet

USER = User(name="holder", verifier=None, permissions={"/": Permission(configure="^mine$")})


class Ticket(Mechanism):
    name = "X-TICKET"

    def __init__(self, turn):
        self.turn = turn

    def respond(self, login, response):
        expires_at_ms = self.turn.now_ms() + int(response)
        principal = Principal(USER, expires_at_ms=expires_at_ms)
        self.turn.call_later(0, lambda: login.accept(principal))


class Hidden(Ticket):
    name = "X-HIDDEN"

    def is_offered(self, wire):
        return False


class Tickets(Swiftlet):
    name = "tickets"
    requires = ("auth",)
    before = ("net",)

    async def start(self):
        for mechanism in (Ticket, Hidden):
            self.kernel.get(AuthSwiftlet).authenticator.add_mechanism(mechanism(self.kernel.turn))


@hookimpl
def parleymq_swiftlets():
    return [Tickets]
"""
HOUR_MS = 3_600_000


class Ticket(pika.PlainCredentials):
    """The ticket says for how many milliseconds it is valid."""

    def __init__(self, valid_ms, mechanism="X-TICKET"):
        super().__init__("", "")
        self.response = mechanism, str(valid_ms).encode()

    def response_for(self, start):
        # pika works with a copy of this object.
        Ticket.offered = start.mechanisms.split()
        return self.response


@pytest.fixture
def router(install):  # noqa: F811
    with parleymq.Router(plugin=install("tickets", PLUGIN)) as running:
        yield running


def connect(router, ticket):
    parameters = pika.ConnectionParameters("127.0.0.1", router.port)
    parameters._credentials = ticket
    return pika.BlockingConnection(parameters)


def test_an_added_mechanism_is_offered_and_its_principals_rights_hold(router):
    with connect(router, Ticket(HOUR_MS)) as connection:
        assert Ticket.offered[-1] == b"X-TICKET"
        connection.channel().queue_declare("mine")
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="for user 'holder'"):
            connection.channel().queue_declare("theirs")


def test_an_expiry_ends_its_connection_and_no_other(router):
    with connect(router, Ticket(HOUR_MS)) as lasting:
        began = time.time()
        expiring = connect(router, Ticket(1500))
        with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="have expired"):
            expiring.sleep(30)
        assert time.time() - began >= 1.49
        lasting.channel().queue_declare("mine")


def test_a_closed_connection_is_not_kept_until_its_expiry(router):
    watched = router.kernel.get(AuthSwiftlet).authenticator._expiries._watched
    with connect(router, Ticket(HOUR_MS)):
        assert watched
    eventually(lambda: not watched)


@pytest.mark.parametrize(
    ("ticket", "reason"),
    [
        (Ticket(-1), "have expired"),
        (Ticket(HOUR_MS, "X-HIDDEN"), "is not offered"),
        (Ticket(HOUR_MS, "EXTERNAL"), "is not offered"),
        (Ticket(HOUR_MS, "X-OTHER"), "is unknown"),
    ],
)
def test_a_login_is_refused(router, ticket, reason):
    with pytest.raises(pika.exceptions.ProbableAuthenticationError, match=reason):
        connect(router, ticket)


def test_a_mechanism_cannot_replace_another(router):
    with pytest.raises(PluginError, match="already a SASL mechanism named 'PLAIN'"):
        router.kernel.get(AuthSwiftlet).authenticator.add_mechanism(Plain(None))
