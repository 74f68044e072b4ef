"""The Shovel Swiftlet: runs the shovels of the configuration file, and those that were saved."""

from typing import Any, Final

import attrs

from parleymq.negotiation import hookimpl
from parleymq.stacks.kit.urls import UrlError, read_private_secret
from parleymq.stacks.model.errors import ParleyError, PreconditionFailed
from parleymq.swiftlets.kernel import StartError, Swiftlet
from parleymq.swiftlets.logs import limited_log
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet, restore
from parleymq.swiftlets.settings import setting
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from .definition import Definition
from .shovel import Shovel

log = limited_log("shovel")

_KIND: Final = "shovel"
_SWEEP_MS: Final = 1000


@attrs.frozen(kw_only=True)
class ShovelSettings:
    shovels: tuple[Definition, ...] = setting(
        (), "Shovels, each with a name, a source and a destination.", secret=True
    )


class ShovelSwiftlet(Swiftlet[ShovelSettings]):
    name = "shovel"
    requires = ("jms", "net")
    settings_class = ShovelSettings

    async def start(self) -> None:
        self._store = self.kernel.get(StoreSwiftlet).store
        self._queues = self.kernel.get(QueuesSwiftlet)
        self._shovels: dict[str, Shovel] = {}
        self._leaving: list[Shovel] = []
        for definition in self.settings.shovels:
            try:
                self._add_configured(definition)
            except (ParleyError, UrlError) as error:
                raise StartError(f"shovel {definition.name!r}: {error}") from error
        self._configured = set(self._shovels)
        for key, saved in self._store.all(_KIND).items():
            try:
                self._shovels.setdefault(key, Shovel(self.kernel, restore(Definition, saved)))
            except ParleyError as error:
                # Its protocol's plugin may be gone, which is no reason to keep the router down.
                log.error("shovel %r is saved, but cannot run: %s", saved["name"], error)
        for shovel in self._shovels.values():
            shovel.start()
        self._ticker = self.kernel.turn.every(_SWEEP_MS, self._follow_deleted_vhosts)

    async def stop(self) -> None:
        self._ticker.cancel()
        for shovel in self._shovels.values():
            shovel.stop()
        for shovel in [*self._shovels.values(), *self._leaving]:
            await shovel.stopped.wait()

    def of_vhost(self, vhost: str) -> dict[str, Shovel]:
        shovels = self._shovels.values()
        return {each.definition.name: each for each in shovels if each.definition.vhost == vhost}

    def define(self, definition: Definition) -> None:
        """Make or replace a shovel, and save it."""
        shovel = Shovel(self.kernel, definition)
        self._end(definition)
        key = _key(definition)
        self._store.put(_KIND, key, (self._store.get(_KIND, key) or {}) | attrs.asdict(definition))
        self._shovels[key] = shovel
        shovel.start()

    def delete(self, definition: Definition) -> None:
        self._end(definition)
        self._store.delete(_KIND, _key(definition))

    def _add_configured(self, definition: Definition) -> None:
        self._queues.host(definition.vhost)
        if _key(definition) in self._shovels:
            raise PreconditionFailed("another has the same name")
        self._shovels[_key(definition)] = Shovel(self.kernel, definition)
        for path in definition.password_files():
            read_private_secret(path)

    def _follow_deleted_vhosts(self) -> None:
        for key, shovel in list(self._shovels.items()):
            if shovel.definition.vhost not in self._queues.hosts and key not in self._configured:
                self.delete(shovel.definition)

    def _end(self, definition: Definition) -> None:
        if _key(definition) in self._configured:
            raise PreconditionFailed(f"shovel {definition.name!r} is in the configuration file")
        if (shovel := self._shovels.pop(_key(definition), None)) is not None:
            shovel.stop()
            self._leaving = [each for each in (*self._leaving, shovel) if not each.stopped.is_set()]


def _key(definition: Definition) -> str:
    return f"{definition.vhost}\0{definition.name}"


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [ShovelSwiftlet]
