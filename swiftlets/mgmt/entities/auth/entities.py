"""`/users`, `/permissions` and `/topic_permissions`."""

import logging
import operator
import urllib.parse
from typing import Any, Final

import attrs

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.swiftlets.auth.topic_permissions import TopicPermission
from parleymq.swiftlets.auth.users import ADMINISTRATOR, IMPERSONATOR, Permission, User, Verifier
from parleymq.swiftlets.broker.key_guard import routes_by_topic
from parleymq.swiftlets.kernel.tenant_limits import MAX_CHANNELS, MAX_CONNECTIONS, OF_A_USER
from parleymq.swiftlets.mgmt.call import MANAGEMENT, MANAGING_TAGS, MONITORING, POLICYMAKER, Call
from parleymq.swiftlets.mgmt.definitions import Item
from parleymq.swiftlets.mgmt.limit_properties import limit_property, with_limits
from parleymq.swiftlets.mgmt.model import Collection, Password, Property, settable

from .definitions import SECTIONS, users_of, with_password

log = logging.getLogger("parleymq.mgmt")

_LIMITS: Final = operator.attrgetter("limits")
_TAGS: Final = {
    ADMINISTRATOR: "Sees and changes everything, in every virtual host.",
    MONITORING: "Sees every virtual host and connection, whatever its permissions.",
    POLICYMAKER: "As management, and also sets policies.",
    MANAGEMENT: "Manages the queues and exchanges that its permissions cover.",
    IMPERSONATOR: "May publish with another user's user_id.",
    "router": "Is another router, which links to this one.",
}


def _manages(user: User) -> str:
    held = [_TAGS[tag] for tag in MANAGING_TAGS if user.holds(tag)]
    return " ".join(held) or "Nothing: it cannot log in to the Explorer or the admin tool."


def _put(call: Call, user: User) -> None:
    user.check()
    users_of(call).check_change({user.name: user})
    users_of(call).put(user)


def _update_user(call: Call, user: User, password: Verifier | None = None, **values: Any) -> None:
    if "password_hash" in values:
        if password is not None:
            raise PreconditionFailed("give password or password_hash, not both")
        user = with_password(user, Item(values))
    elif "hashing_algorithm" in values:
        raise PreconditionFailed("hashing_algorithm needs password_hash")
    elif password is not None:
        user = attrs.evolve(user, verifier=password, imported=None)
    limits = with_limits(user.limits, values, OF_A_USER, f"user {user.name!r}")
    _put(call, attrs.evolve(user, tags=tuple(values.get("tags", user.tags)), limits=limits))


def _delete_user(call: Call, user: User) -> None:
    users_of(call).check_change({user.name: None})
    users_of(call).delete(user.name)


def _login(user: User) -> str:
    if user.verifier is not None:
        return "password"
    return "certificate" if user.imported is None else "imported password"


USERS = Collection[User](
    name="users",
    summary="Who can log in.",
    private=True,
    items=lambda call: users_of(call).real,
    properties=(
        settable("password", Password, "Without one, only a client certificate logs in."),
        settable(
            "tags",
            list,
            "administrator, monitoring, policymaker, management, impersonator, router.",
            lambda user: list(user.tags),
            choices=_TAGS,
        ),
        Property("manages", str, "What its tags let it do in the tools.", _manages, listed=False),
        Property("login", str, "With what it logs in.", _login),
        Property("vhosts", list, "Where it has permissions.", lambda u: sorted(u.permissions)),
        limit_property(MAX_CONNECTIONS, "The most connections, in all vhosts.", _LIMITS),
        limit_property(MAX_CHANNELS, "The most channels and sessions, in all of those.", _LIMITS),
        settable("password_hash", str, "Instead of a password, as in definitions.", secret=True),
        settable("hashing_algorithm", str, "That of password_hash.", secret=True),
    ),
    create=lambda call, name, **given: _update_user(call, User(name=name, verifier=None), **given),
    update=_update_user,
    delete=_delete_user,
)


@attrs.frozen
class _Grant:
    user: User
    permission: Permission


def _grants(call: Call) -> dict[str, _Grant]:
    vhost = call.host.name
    return {
        name: _Grant(user, user.permissions[vhost])
        for name, user in users_of(call).real.items()
        if vhost in user.permissions
    }


def _update_grant(call: Call, grant: _Grant, **rights: str) -> None:
    permissions = {**grant.user.permissions, call.vhost: attrs.evolve(grant.permission, **rights)}
    _put(call, attrs.evolve(grant.user, permissions=permissions))


def _revoke(call: Call, user: User, vhost: str) -> None:
    permissions = {name: p for name, p in user.permissions.items() if name != vhost}
    _put(call, attrs.evolve(user, permissions=permissions))


PERMISSIONS = Collection[_Grant](
    name="permissions",
    summary="What each user may do in this vhost, as regular expressions for names.",
    scoped=True,
    private=True,
    items=_grants,
    properties=(
        settable(
            "configure", str, "What it may make and delete.", lambda g: g.permission.configure
        ),
        settable("write", str, "What it may publish to.", lambda g: g.permission.write),
        settable("read", str, "What it may consume from.", lambda g: g.permission.read),
    ),
    create=lambda call, name, **rights: _update_grant(
        call, _Grant(users_of(call).named(name), Permission()), **rights
    ),
    update=_update_grant,
    delete=lambda call, grant: _revoke(call, grant.user, call.vhost),
)


@attrs.frozen
class _TopicGrant:
    user: User
    topic: TopicPermission
    problem: str = ""


def topic_grant_name(user: str, exchange: str) -> str:
    return f"{user.replace('%', '%25').replace('/', '%2F')}/{exchange}"


def _topic_problem(call: Call, name: str) -> str:
    """As in RabbitMQ, any name is taken, since tools may create the exchange afterwards."""
    exchange = call.host.exchanges.get(name)
    if exchange is None:
        return f"there is no exchange {name!r}"
    return "" if routes_by_topic(exchange) else f"{name!r} is not a topic exchange"


def _topic_grants(call: Call) -> dict[str, _TopicGrant]:
    vhost = call.host.name
    return {
        topic_grant_name(name, topic.exchange): _TopicGrant(
            user, topic, _topic_problem(call, topic.exchange)
        )
        for name, user in users_of(call).real.items()
        for topic in user.topics(vhost)
    }


def _add_topic_grant(call: Call, name: str, **rights: str) -> str:
    quoted, slash, exchange = name.partition("/")
    if not slash:
        raise PreconditionFailed("a topic permission is named USER/EXCHANGE, as in ann/amq.topic")
    user = users_of(call).named(urllib.parse.unquote(quoted))
    _update_topic_grant(call, _TopicGrant(user, TopicPermission(exchange=exchange)), **rights)
    if problem := _topic_problem(call, exchange):
        log.warning("a topic permission of %r narrows nothing for now: %s", user.name, problem)
    return topic_grant_name(user.name, exchange)


def _update_topic_grant(call: Call, grant: _TopicGrant, **rights: str) -> None:
    topic = attrs.evolve(grant.topic, **rights)
    _put(call, grant.user.with_topic_permission(call.vhost, topic.exchange, topic))


TOPIC_PERMISSIONS = Collection[_TopicGrant](
    name="topic_permissions",
    summary="The routing keys that a user may use on a topic exchange, as USER/EXCHANGE.",
    scoped=True,
    private=True,
    items=_topic_grants,
    properties=(
        Property("user", str, "Whose it is.", lambda g: g.user.name, listed=False),
        Property(
            "exchange",
            str,
            "Native and JMS topics are on amq.topic.",
            lambda g: g.topic.exchange,
            listed=False,
        ),
        settable("write", str, "The keys that it may publish with.", lambda g: g.topic.write),
        settable("read", str, "The keys that it may bind or subscribe to.", lambda g: g.topic.read),
        Property("problem", str, "Why it narrows nothing, if so."),
    ),
    create=_add_topic_grant,
    update=_update_topic_grant,
    delete=lambda call, grant: _put(
        call, grant.user.with_topic_permission(call.vhost, grant.topic.exchange, None)
    ),
)


@hookimpl
def parleymq_entities() -> list[object]:
    return [USERS, PERMISSIONS, TOPIC_PERMISSIONS, *SECTIONS]
