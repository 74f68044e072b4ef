"""The OAuth Swiftlet fetches the provider's keys in the background, so no start waits for it."""

import asyncio
from typing import TYPE_CHECKING, Any

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.swiftlets.auth.users import Users
from parleymq.swiftlets.kernel.kernel import StartError, Swiftlet
from parleymq.swiftlets.net.tls import watch_client

from .settings import OAuthSettings

if TYPE_CHECKING:
    from .tokens import Tokens


class OAuthSwiftlet(Swiftlet[OAuthSettings]):
    name = "oauth"
    # An instance that stands by has the keys when it takes over.
    before = ("store",)
    settings_class = OAuthSettings

    async def start(self) -> None:
        settings, reloader = self.settings, self.kernel.reloader
        self._following: asyncio.Task[None] | None = None
        if settings == OAuthSettings():
            return
        try:
            settings.check()
            tls = watch_client(reloader, settings.ca_file)
            file = settings.client_secret_file
            self.client_secret = reloader.secret(file, private=True) if file else None
        except (OSError, PreconditionFailed, ValueError) as error:
            raise StartError(f"the oauth settings cannot be used: {error}") from error
        from .keys import SigningKeys
        from .provider import Provider

        self.provider = Provider(settings, tls)
        self._keys = SigningKeys(self.kernel.turn, settings, self.provider)
        self._following = asyncio.create_task(self._keys.follow())

    async def stop(self) -> None:
        if self._following is not None:
            self._following.cancel()
            await asyncio.wait([self._following])

    def tokens(self, users: Users) -> "Tokens | None":
        """Return what checks tokens, or None if the router has no provider."""
        if self._following is None:
            return None
        from .tokens import Tokens

        return Tokens(self.kernel.turn, self.settings, self._keys, users)


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [OAuthSwiftlet]
