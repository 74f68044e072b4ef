"""The LDAP Swiftlet checks its settings, and supplies a directory through the plugins' hook."""

from typing import TYPE_CHECKING, Any

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.swiftlets.auth.directory import Directory
from parleymq.swiftlets.auth.users import User
from parleymq.swiftlets.kernel.kernel import Kernel, StartError, Swiftlet
from parleymq.swiftlets.net.tls import watch_client

from .settings import LdapSettings

if TYPE_CHECKING:
    from .lookup import Lookup


class LdapSwiftlet(Swiftlet[LdapSettings]):
    name = "ldap"
    # An instance that stands by finds a wrong setting at once, and not when it takes over.
    before = ("store",)
    settings_class = LdapSettings

    async def start(self) -> None:
        settings, reloader = self.settings, self.kernel.reloader
        self.lookup: Lookup | None = None
        if settings == LdapSettings():
            return
        try:
            from . import lookup
        except ModuleNotFoundError as error:
            raise StartError("LDAP needs an extra: pip install 'parleymq[ldap]'") from error
        try:
            settings.check()
            file = settings.bind_password_file
            password = reloader.secret(file, private=True) if file else None
            tls = watch_client(reloader, settings.ca_file)
            self.lookup = lookup.Lookup(settings, tls, password)
        except (OSError, PreconditionFailed, ValueError) as error:
            raise StartError(f"the ldap settings cannot be used: {error}") from error


class LdapDirectory(Directory):
    thread_safe = True
    grants_tags = True

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self._lookup = kernel.get(LdapSwiftlet).lookup

    def is_enabled(self) -> bool:
        return self._lookup is not None

    def check_password(self, name: str, password: str) -> User | None:
        return None if self._lookup is None else self._lookup.check_password(name, password)


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [LdapSwiftlet]


@hookimpl
def parleymq_directories() -> list[type[Directory]]:
    return [LdapDirectory]
