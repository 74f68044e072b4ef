"""Users and permissions in a definitions file."""

import secrets
from collections.abc import Iterator
from typing import Any, Final

import attrs

from parleymq.stacks.kit.scram import MECHANISM
from parleymq.stacks.model.errors import NotFound, PreconditionFailed, Unsupported
from parleymq.swiftlets.auth.imported_hash import DEFAULT_ALGORITHM, ImportedHash
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.auth.users import ADMINISTRATOR, GUEST, Permission, User, Users, Verifier
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.definitions import Fields, Item, Plan, Section
from parleymq.swiftlets.mgmt.model import Property
from parleymq.swiftlets.mgmt.values import convert
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet

_USER: Final = "user"
_UNRESTRICTED: Final = "unrestricted permission"
_TAGS: Final = Property("tags", list, "")


def users_of(call: Call) -> Users:
    return call.kernel.get(AuthSwiftlet).users


def _export_users(call: Call) -> Iterator[dict[str, Any]]:
    return map(_exported, list(users_of(call).real.values()))


def _exported(user: User) -> dict[str, Any]:
    password = {"password_hash": ""}
    if user.verifier is not None:
        password = {"password_hash": user.verifier.text(), "hashing_algorithm": MECHANISM}
    elif user.imported is not None:
        password = user.imported.exported()
    return {"name": user.name, **password, "tags": list(user.tags)}


def _export_permissions(call: Call) -> Iterator[dict[str, Any]]:
    hosts = set(call.kernel.get(QueuesSwiftlet).hosts)
    return (
        {"user": user.name, "vhost": vhost, **attrs.asdict(permission)}
        for user in list(users_of(call).real.values())
        for vhost, permission in user.permissions.items()
        if vhost in hosts
    )


def _plan_user(plan: Plan, item: Item) -> None:
    users, name = users_of(plan.call), item.take("name", str)
    if name == GUEST or name in users.configured:
        why = "is built in" if name == GUEST else "is in the configuration"
        plan.notes.append(f"user {name!r} and its permissions are skipped: it {why}")
        return
    with plan.supporting((_USER, name)):
        user = _with_password(users.real.get(name) or User(name=name, verifier=None), item)
    _plan_put(plan, attrs.evolve(user, tags=tuple(convert(_TAGS, item.fields.get("tags") or []))))
    # If these fields are skipped as unsupported, the user is still created.
    item.refuse("limits", "permissions", "administrator")


def _hashed(fields: Fields) -> Fields:
    """Return the user's fields with a hash in place of a plain password."""
    item = Item(fields)
    hidden = {key: value for key, value in fields.items() if key != "password"}
    if not item.take("password_hash", str, "") and (password := item.take("password", str, "")):
        hidden |= ImportedHash.of(password, secrets.token_bytes(4)).exported()
    return hidden


def _with_password(user: User, item: Item) -> User:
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


def _plan_permission(plan: Plan, item: Item) -> None:
    users, name = users_of(plan.call), item.take("user", str)
    if name == GUEST or name in users.configured:
        return
    plan.require((_USER, name))
    if (_UNRESTRICTED, plan.vhost(item), name) in plan.left_out:
        raise Unsupported("without its topic permissions it would grant more than it did")
    if (user := plan.planned.get((_USER, name), users.real.get(name))) is None:
        raise NotFound(f"no user {name!r}")
    rights = {right: item.take(right, str) for right in attrs.fields_dict(Permission)}
    permissions = {**user.permissions, plan.vhost(item): Permission(**rights)}
    _plan_put(plan, attrs.evolve(user, permissions=permissions))


def _plan_topic_permission(plan: Plan, item: Item) -> None:
    """Topic permissions are unsupported.

    If one restricts anything, the user's permission in that vhost is left out too, since it would
    grant more than it did.
    """
    users, name, vhost = users_of(plan.call), item.take("user", str), plan.vhost(item)
    allows_all = all(item.take(right, str, "") == ".*" for right in ("write", "read"))
    if allows_all or name == GUEST or name in users.configured:
        return
    plan.left_out.add((_UNRESTRICTED, vhost, name))
    user = plan.planned.get((_USER, name), users.real.get(name))
    if user is not None and ADMINISTRATOR in user.tags and vhost not in user.permissions:
        # An administrator who has no permission may do everything.
        _plan_put(plan, attrs.evolve(user, permissions={**user.permissions, vhost: Permission()}))
    raise Unsupported("topic permissions are not supported")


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
    Section("topic_permissions", 25, lambda call: (), _plan_topic_permission),
    Section("permissions", 30, _export_permissions, _plan_permission, gradual=True),
)
