"""The permission table again, at every door, for the users of tokens and of an LDAP server."""

import contextlib
import hashlib

import pytest

import parleymq
from parleymq.admin import Admin
from testbed.managing import url_of
from tests import test_permissions as own_users
from tests.support import permission_table as table
from tests.support.actors import Amqp10, Api, Login, Native
from tests.support.issuer import KEPT_GUEST, running_issuer
from tests.support.slapd import group, slapd
from tests.test_permissions import ALL_RIGHTS, ROWS, stage  # noqa: F401

HERE, ELSEWHERE = "secret*", "%2F"
WITHOUT_KEYS = ("tag:management", "write:*/amq.topic", "read:*/amq.topic")
WITH_KEYS = ("tag:management", "write:*/amq.*/t*", "read:*/amq.*/t*")
SOME_KEYS = ("tag:policymaker", "write:*/x", "read:*/amq.t*/t")
ALL_KEYS = (*SOME_KEYS, "read:*/amq.*/*")
ONLY_THE_TAG = ("tag:administrator",)


def scopes_for(rights, vhost=HERE, tag="policymaker"):
    return (f"tag:{tag}", *(f"{r.replace(':', f':{vhost}/').replace('.*', '*')}/*" for r in rights))


def scopes_of(name):
    """The scopes of one of the table's USERS."""
    tag = {"outsider": "policymaker", "untagged": "impersonator"}.get(name, name)
    return scopes_for(ALL_RIGHTS, ELSEWHERE if name == "outsider" else HERE, tag)


def name_of(scopes):
    return hashlib.sha256(repr(scopes).encode()).hexdigest()[:12]


def with_entrance(rights):
    """It takes some scope to enter a virtual host."""
    return [*rights, "read:nothing"]


def every_person():
    yield from (WITHOUT_KEYS, WITH_KEYS, SOME_KEYS, ALL_KEYS, ONLY_THE_TAG)
    for _, _, rights in ROWS:
        for lacking in (None, *rights):
            yield scopes_for(with_entrance(right for right in rights if right != lacking))
    yield scopes_for(with_entrance(ALL_RIGHTS), ELSEWHERE)
    yield from map(scopes_of, (*table.USERS, "administrator"))


@contextlib.contextmanager
def tokens(folder):
    def login(scopes):
        return Login(
            "anyone", issuer.token([f"mq.{scope}" for scope in scopes], sub=name_of(scopes))
        )

    with running_issuer() as issuer:
        yield issuer.config(), login


@contextlib.contextmanager
def ldap(folder):
    """Each scope has a group, and each set of scopes a person who is in those groups."""
    people = set(every_person())
    groups = {group(name_of(scope)): [scope] for scopes in people for scope in scopes}
    members = {name_of(scopes): set(map(name_of, scopes)) for scopes in people}
    with slapd(folder, members) as server:
        config = {"ldap": server.settings | {"groups": groups}}
        yield config, lambda scopes: Login(name_of(scopes), query="?mechanism=plain")


@pytest.fixture(scope="module", params=[tokens, ldap])
def shared(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("source")) as (config, login):
        config["routing"] = {"static_routes": [{"router": "far"}]}
        with parleymq.Router(
            config | KEPT_GUEST, name="near", metrics_rabbitmq_names=True
        ) as router:
            router.login = login
            own_users.put_user(router, "root", ["administrator"], {})
            with Admin(url_of(router, "root", "pw"), timeout=30) as router.root:
                yield router


@pytest.fixture
def world(shared):
    with own_users.new_world(shared) as made:
        enter_as = made.enter_as

        def enter(protocol, rights, where=None):
            scopes = scopes_for(with_entrance(rights), ELSEWHERE if where else HERE)
            return enter_as(protocol, shared.login(scopes))

        def enter_by_tag(way, name):
            """The stage's own client stays one of the router's users."""
            return enter_as(way, name if way is Native else shared.login(scopes_of(name)))

        made.enter, made.enter_as = enter, enter_by_tag
        made.enter_with = lambda door, scopes: enter_as(door, shared.login(scopes))
        yield made


test_rights = own_users.test_each_right_is_needed_and_together_they_suffice
test_tags = own_users.test_each_tag_allows_what_the_table_says_and_no_more


@pytest.mark.parametrize("door", [*table.SENDERS, *table.MANAGERS])
def test_a_topic_takes_only_the_keys_that_a_scope_names(shared, world, door):
    def publish(scopes, key):
        client = world.enter_with(door, scopes)
        client.send(f"topic:{key}") if door in table.SENDERS else client.publish("amq.topic", key)

    before = world.state()
    for scopes, key in ((WITHOUT_KEYS, "t"), (WITH_KEYS, "other")):
        with own_users.refused():
            publish(scopes, key)
    assert world.state() == before
    publish(WITH_KEYS, "t")
    assert world.state() != before


def test_no_alternate_exchange_gets_the_keys_that_a_scope_leaves_out(world):
    with own_users.refused():
        world.enter_with(Api, SOME_KEYS).policy(".*", {"alternate-exchange": "x"})
    world.enter_with(Api, ALL_KEYS).policy(".*", {"alternate-exchange": "x"})


@pytest.mark.parametrize("door", [Native, Amqp10])
def test_a_subscription_needs_a_scope_with_its_key(world, door):
    for scopes, key in ((WITHOUT_KEYS, "t"), (WITH_KEYS, "#")):
        with own_users.refused():
            world.enter_with(door, scopes).consume(f"topic:{key}")
    world.enter_with(door, WITH_KEYS).consume("topic:t.#")


@pytest.mark.parametrize("door", table.MANAGERS)
def test_an_administrator_manages_topics_without_further_scopes(world, door):
    administrator = world.enter_with(door, ONLY_THE_TAG)
    administrator.bind_key("amq.topic", "q", "#")
    administrator.publish("amq.topic", "t")
    administrator.policy("^q$", {"dead-letter-exchange": "not yet"})
