"""`/users` and `/permissions`."""

from collections.abc import Sequence

import attrs

from parleymq.negotiation import hookimpl
from parleymq.swiftlets.auth.users import Permission, User, Verifier
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.model import Collection, Password, Property, settable

from .definitions import SECTIONS, users_of


def _put(call: Call, user: User) -> None:
    user.check()
    users_of(call).check_change({user.name: user})
    users_of(call).put(user)


def _update_user(
    call: Call, user: User, password: Verifier | None = None, tags: Sequence[str] | None = None
) -> None:
    if password is not None:
        user = attrs.evolve(user, verifier=password, imported=None)
    _put(call, user if tags is None else attrs.evolve(user, tags=tuple(tags)))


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
        ),
        Property("login", str, "With what it logs in.", _login),
        Property("vhosts", list, "Where it has permissions.", lambda u: sorted(u.permissions)),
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


@hookimpl
def parleymq_entities() -> list[object]:
    return [USERS, PERMISSIONS, *SECTIONS]
