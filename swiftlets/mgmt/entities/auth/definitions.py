"""Users, their permissions and their topic permissions in a definitions file."""

import secrets
from collections.abc import Iterator
from typing import Any, Final

import attrs

from parleymq.stacks.kit.scram import MECHANISM
from parleymq.stacks.model.errors import NotFound, PreconditionFailed
from parleymq.swiftlets.auth.imported_hash import DEFAULT_ALGORITHM, ImportedHash
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.auth.topic_permissions import TopicPermission
from parleymq.swiftlets.auth.users import ADMINISTRATOR, GUEST, Permission, User, Users, Verifier
from parleymq.swiftlets.kernel.tenant_limits import OF_A_USER
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.definitions import Fields, Item, Plan, Section
from parleymq.swiftlets.mgmt.limit_properties import limits_in
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet

_USER: Final = "user"


def users_of(call: Call) -> Users:
    return call.kernel.get(AuthSwiftlet).users


def _export_users(call: Call) -> Iterator[dict[str, Any]]:
    return map(exported_user, list(users_of(call).real.values()))


def exported_user(user: User) -> dict[str, Any]:
    password = {"password_hash": "", "hashing_algorithm": DEFAULT_ALGORITHM}
    if user.verifier is not None:
        password = {"password_hash": user.verifier.text(), "hashing_algorithm": MECHANISM}
    elif user.imported is not None:
        password = user.imported.exported()
    return {"name": user.name, **password, "tags": list(user.tags), "limits": dict(user.limits)}


def _export_permissions(call: Call) -> Iterator[dict[str, Any]]:
    hosts = set(call.kernel.get(QueuesSwiftlet).hosts)
    return (
        {"user": user.name, "vhost": vhost, **attrs.asdict(permission)}
        for user in list(users_of(call).real.values())
        for vhost, permission in user.permissions.items()
        if vhost in hosts
    )


def _export_topic_permissions(call: Call) -> Iterator[dict[str, Any]]:
    hosts = set(call.kernel.get(QueuesSwiftlet).hosts)
    return (
        {"user": user.name, "vhost": vhost, **attrs.asdict(topic)}
        for user in list(users_of(call).real.values())
        for vhost, topics in user.topic_permissions.items()
        for topic in topics
        if vhost in hosts
    )


def _plan_user(plan: Plan, item: Item) -> None:
    users, name = users_of(plan.call), item.take("name", str)
    if name == GUEST or name in users.configured:
        why = "is built in" if name == GUEST else "is in the configuration"
        plan.notes.append(f"user {name!r} and its permissions are skipped: it {why}")
        return
    with plan.supporting((_USER, name)):
        user = with_password(users.real.get(name) or User(name=name, verifier=None), item)
    # Before it had tags, RabbitMQ had this flag.
    tags = item.tags() or ([ADMINISTRATOR] if item.flag("administrator", False) else [])
    limits = {**user.limits, **limits_in(item, "limits", OF_A_USER, "the user")}
    given = {plan.vhost(Item({"vhost": v})): each for v, each in permissions_in(item).items()}
    permissions = {**user.permissions, **given}
    _plan_put(plan, attrs.evolve(user, tags=tuple(tags), limits=limits, permissions=permissions))


def _hashed(fields: Fields) -> Fields:
    """Return the user's fields with a hash in place of a plain password."""
    item = Item(fields)
    hidden = {key: value for key, value in fields.items() if key != "password"}
    if not item.take("password_hash", str, "") and (password := item.take("password", str, "")):
        hidden |= ImportedHash.of(password, secrets.token_bytes(4)).exported()
    return hidden


def with_password(user: User, item: Item) -> User:
    if item.take("password", str, "") and item.take("password_hash", str, ""):
        raise PreconditionFailed("give password or password_hash, not both")
    item = Item(_hashed(item.fields))
    text = item.take("password_hash", str, "")
    algorithm = item.take("hashing_algorithm", str, DEFAULT_ALGORITHM)
    if text and algorithm == MECHANISM:
        return attrs.evolve(user, verifier=Verifier.parse(text), imported=None)
    imported = ImportedHash.parse(text, algorithm) if text else None
    if (
        imported is not None
        and user.verifier is not None
        and user.imported == imported.without_digest()
    ):
        return user
    return attrs.evolve(user, verifier=None, imported=imported)


def _holder(plan: Plan, item: Item) -> User | None:
    """Return the user that a permission is for, or None if an import skips that user."""
    users, name = users_of(plan.call), item.take("user", str)
    if name == GUEST or name in users.configured:
        return None
    plan.require((_USER, name))
    plan.vhost(item)
    user: User | None = plan.planned.get((_USER, name), users.real.get(name))
    if user is None:
        raise NotFound(f"no user {name!r}")
    return user


def _permission(item: Item) -> Permission:
    return Permission(**{right: item.take(right, str) for right in attrs.fields_dict(Permission)})


def _plan_permission(plan: Plan, item: Item) -> None:
    if (user := _holder(plan, item)) is not None:
        permissions = {**user.permissions, plan.vhost(item): _permission(item)}
        _plan_put(plan, attrs.evolve(user, permissions=permissions))


def permissions_in(item: Item) -> dict[str, Permission]:
    """Return the permissions that stand within a user's own fields, by vhost."""
    by_vhost = Item(item.take("permissions", dict, {}))
    found = {vhost: _permission(Item(by_vhost.take(vhost, dict))) for vhost in by_vhost.fields}
    for permission in found.values():
        permission.check()
    return found


def _plan_topic_permission(plan: Plan, item: Item) -> None:
    if (user := _holder(plan, item)) is not None:
        fields = {key: item.take(key, str) for key in attrs.fields_dict(TopicPermission)}
        topic = TopicPermission(**fields)
        _plan_put(plan, user.with_topic_permission(plan.vhost(item), topic.exchange, topic))


def _plan_put(plan: Plan, user: User) -> None:
    """Each step puts the user's final state, so that no client is cut off by one in between."""
    users = users_of(plan.call)
    user.check()
    if user == plan.planned.get((_USER, user.name), users.real.get(user.name)):
        return
    plan.planned[_USER, user.name] = user
    plan.steps.append(lambda: users.put(plan.planned[_USER, user.name]))
    plan.checks[_USER] = lambda: _check_whole(plan)


def _check_whole(plan: Plan) -> None:
    changed = {key[1]: user for key, user in plan.planned.items() if key[0] == _USER}
    try:
        users_of(plan.call).check_change(changed)
    except PreconditionFailed as error:
        raise PreconditionFailed(f"nothing was imported: {error}") from error
    if waiting := sorted(name for name, user in changed.items() if user.has_imported_hash_only()):
        plan.notes.append(
            f"before a native login, each of these must log in once over AMQP: {', '.join(waiting)}"
        )


SECTIONS: Final = (
    Section("users", 20, _export_users, _plan_user, gradual=True, storable=_hashed),
    Section(
        "topic_permissions", 25, _export_topic_permissions, _plan_topic_permission, gradual=True
    ),
    Section("permissions", 30, _export_permissions, _plan_permission, gradual=True),
)
