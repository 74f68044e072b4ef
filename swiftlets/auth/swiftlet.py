"""The Auth Swiftlet loads the users from the store and the configuration, and serves logins."""

import contextlib
import functools
import logging
import secrets
from typing import Any, Final

import attrs

from parleymq.negotiation import hookimpl
from parleymq.stacks.kit.urls import UrlError
from parleymq.stacks.model.errors import ParleyError, PreconditionFailed
from parleymq.swiftlets.kernel.kernel import Kernel, StartError, Swiftlet
from parleymq.swiftlets.kernel.reloader import Watched
from parleymq.swiftlets.kernel.settings import setting
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from .directory import Directories, enabled_directories
from .ldap.swiftlet import LdapSwiftlet
from .logins import Authenticator
from .oauth.swiftlet import OAuthSwiftlet
from .topic_permissions import TopicPermission
from .users import ADMINISTRATOR, Permission, User, Users, Verifier

log = logging.getLogger("parleymq.auth")

_UNUSABLE: Final = "the auth settings cannot be used"


@attrs.frozen(kw_only=True)
class ConfiguredUser:
    name: str
    password: str = attrs.field(default="", repr=False)
    password_file: str = ""
    tags: tuple[str, ...] = ()
    permissions: dict[str, Permission] = attrs.field(factory=dict)
    topic_permissions: dict[str, tuple[TopicPermission, ...]] = attrs.field(factory=dict)
    limits: dict[str, int] = attrs.field(factory=dict)


@attrs.frozen(kw_only=True)
class AuthSettings:
    admin_user: str = setting("admin", "The name of the first administrator.", flag="admin-user")
    admin_password: str = setting(
        "",
        "Creates that administrator, or resets the password.",
        flag="admin-password",
        secret=True,
    )
    admin_password_file: str = setting(
        "", "A file that holds that password.", flag="admin-password-file"
    )
    users: tuple[ConfiguredUser, ...] = setting(
        (),
        "Users, each with name, password or password_file, tags and limits,"
        " and permissions and topic_permissions by vhost.",
    )


class AuthSwiftlet(Swiftlet[AuthSettings]):
    name = "auth"
    requires = ("store", "oauth", "ldap")
    settings_class = AuthSettings

    def __init__(self, kernel: Kernel, settings: AuthSettings) -> None:
        super().__init__(kernel, settings)
        self._passwords: dict[str, Watched[str]] = {}
        # A standby watches the files too, so that it has good ones when it takes over.
        for file in (settings.admin_password_file, *(u.password_file for u in settings.users)):
            with contextlib.suppress(UrlError):
                self._read_password("", "", file)

    def check(self) -> None:
        try:
            self._admin_password()
            for configured in self.settings.users:
                self._read_password(configured.name, configured.password, configured.password_file)
                _user_of(configured, None).check()
        except (ParleyError, UrlError) as error:
            raise StartError(f"{_UNUSABLE}: {error}") from error

    async def start(self) -> None:
        storage = self.kernel.get(StoreSwiftlet)
        store = storage.store
        oauth, ldap = self.kernel.get(OAuthSwiftlet), self.kernel.get(LdapSwiftlet)
        self.users = Users(store, has_sign_on=bool(oauth.settings.issuer or ldap.settings.urls))
        try:
            self._add_administrator()
            for configured in self.settings.users:
                self._add_configured(configured)
        except (ParleyError, UrlError) as error:
            raise StartError(f"{_UNUSABLE}: {error}") from error
        for file, password in self._passwords.items():
            password.listeners.append(functools.partial(self._password_changed, file))
        if store.get("secret", "logins") is None:
            store.put("secret", "logins", secrets.token_bytes())
        secret = store.get("secret", "logins")
        turn, tokens = self.kernel.turn, oauth.tokens(self.users)
        directories = Directories(turn, self.users, enabled_directories(self.kernel))
        self.authenticator = Authenticator(turn, self.users, secret, directories, tokens)
        local = self.kernel.get(NetSwiftlet).settings.bind in ("127.0.0.1", "::1", "localhost")
        if not (self.users.real or local or directories or tokens):
            log.warning("no other host can log in yet: set PARLEYMQ_ADMIN_PASSWORD to add a user")

    def _admin_password(self) -> str:
        settings = self.settings
        password = self._read_password(
            settings.admin_user, settings.admin_password, settings.admin_password_file
        )
        if password and any(each.name == settings.admin_user for each in settings.users):
            raise PreconditionFailed(
                f"user {settings.admin_user!r} is in auth.users, so auth.admin_password cannot be"
                " its password; remove one of them, or choose another auth.admin_user"
            )
        return password

    def _add_administrator(self) -> None:
        settings, password = self.settings, self._admin_password()
        user = self.users.real.get(settings.admin_user)
        if password and not (user and user.verifier and user.verifier.accepts(password)):
            user = user or User(name=settings.admin_user, verifier=None)
            tags = tuple(dict.fromkeys((*user.tags, ADMINISTRATOR)))
            verifier = Verifier.of(password)
            self.users.put(attrs.evolve(user, verifier=verifier, imported=None, tags=tags))

    def _add_configured(self, configured: ConfiguredUser) -> None:
        name = configured.name
        password = self._read_password(name, configured.password, configured.password_file)
        verifier = Verifier.of(password) if password else None
        self.users.put(_user_of(configured, verifier), save=False)

    def _read_password(self, user: str, password: str, file: str) -> str:
        if not file:
            return password
        watched = self._passwords[file] = self.kernel.reloader.secret(file)
        if password not in ("", watched.value):
            raise PreconditionFailed(
                f"user {user!r} has a password, and another in {file}; give one"
            )
        return watched.value

    def _password_changed(self, file: str) -> None:
        try:
            if file == self.settings.admin_password_file:
                self._add_administrator()
            for configured in self.settings.users:
                if file == configured.password_file:
                    self._add_configured(configured)
        except ParleyError as error:
            log.error("the password in %s cannot be used, and the old one stays: %s", file, error)


def _user_of(configured: ConfiguredUser, verifier: Verifier | None) -> User:
    user = User(
        name=configured.name,
        verifier=verifier,
        tags=configured.tags,
        permissions=configured.permissions,
        topic_permissions=configured.topic_permissions,
        limits=configured.limits,
    )
    # A misspelt vhost would leave the user with every key in the one that was meant.
    for vhost in user.topic_permissions:
        if user.permission(vhost) is None:
            raise PreconditionFailed(
                f"user {user.name!r} has topic_permissions in vhost {vhost!r},"
                " but no permissions there"
            )
    return user


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [AuthSwiftlet]
