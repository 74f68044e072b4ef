"""The Shovel Swiftlet: runs the shovels of the configuration file, and those that were saved."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Final

import attrs

from parleymq.negotiation import hookimpl
from parleymq.stacks.kit.urls import UrlError
from parleymq.stacks.model.errors import ParleyError, PreconditionFailed
from parleymq.swiftlets.kernel.kernel import Kernel, StartError, Swiftlet
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.kernel.settings import setting
from parleymq.swiftlets.net.url_files import watch_early
from parleymq.swiftlets.queues.hosts.host import HostObserver, VirtualHost
from parleymq.swiftlets.queues.hosts.saved_definitions import restore
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from .definition import Definition, locations
from .local import forget_offset, local_source
from .rewriting import Rewriter, rewrites
from .shovel import Shovel
from .urls import parse_url

log = limited_log("shovel")

_KIND: Final = "shovel"
_MOVED_KIND: Final = "shovel-moved"
_POSITION_KIND: Final = "shovel-position"
_RESUMES: Final = "resumes_if_lossless"
_RELEASED_FIELDS: Final = (
    *("name", "vhost", "source_url", "source_protocol", "source_queue", "source_address"),
    *("destination_url", "destination_protocol", "destination_queue", "destination_address"),
    *("destination_exchange", "destination_key", "keep_routing", "trust_user_id"),
    *("prefetch", "paused"),
)
_HARMLESS_TO_DROP: Final = ("declare_source", "retry_ms", "consumer_name")
_SWEEP_MS: Final = 1000


@attrs.frozen(kw_only=True)
class ShovelSettings:
    shovels: tuple[Definition, ...] = setting(
        (), "Shovels, each with a name, a source and a destination.", secret=True
    )


class _DeletedVhosts(HostObserver):
    """A vhost's shovels end with it, or they would take from the next one of that name."""

    def __init__(self, follow: Callable[[], None]) -> None:
        self._follow = follow

    def host_closing(self, host: VirtualHost) -> Iterator[int]:
        self._follow()
        yield 1


class ShovelSwiftlet(Swiftlet[ShovelSettings]):
    name = "shovel"
    requires = ("broker", "net")
    settings_class = ShovelSettings

    def __init__(self, kernel: Kernel, settings: ShovelSettings) -> None:
        super().__init__(kernel, settings)
        urls = (url for each in settings.shovels for url in each.urls())
        self._files = watch_early(
            kernel.reloader, urls, lambda url: parse_url(url).url, private=True
        )

    def check(self) -> None:
        for definition in self.settings.shovels:
            with _configuring(definition):
                self._check_configured(definition)

    async def start(self) -> None:
        self._store = self.kernel.get(StoreSwiftlet).store
        self._queues = self.kernel.get(QueuesSwiftlet)
        self._shovels: dict[str, Shovel] = {}
        self._stopping: list[Shovel] = []
        for definition in self.settings.shovels:
            with _configuring(definition):
                self._queues.host(definition.vhost)
                self._shovels[_key(definition)] = self._new(definition)
        self._configured = set(self._shovels)
        for key, saved in self._store.all(_KIND).items():
            try:
                self._shovels.setdefault(key, self._new(_from_saved(saved)))
            except ParleyError as error:
                # Its protocol's plugin may be gone, which is no reason to keep the router down.
                log.error("shovel %r is saved, but cannot run: %s", saved["name"], error)
        for shovel in self._shovels.values():
            self._hold_expiry(shovel)
            shovel.start()
        self._queues.add_observer(_DeletedVhosts(self._follow_deleted_vhosts))
        self._follow_deleted_vhosts()
        self._ticker = self.kernel.turn.every(_SWEEP_MS, self._sweep)

    async def stop(self) -> None:
        self._ticker.cancel()
        for shovel in self._shovels.values():
            shovel.stop()
        for shovel in [*self._shovels.values(), *self._stopping]:
            await shovel.stopped.wait()

    def of_vhost(self, vhost: str) -> dict[str, Shovel]:
        shovels = self._shovels.values()
        return {each.definition.name: each for each in shovels if each.definition.vhost == vhost}

    def define(self, definition: Definition) -> None:
        """Make or replace a shovel, and save it."""
        shovel, key = self._new(definition), _key(definition)
        present = self._shovels.get(key)
        is_same = present is not None and present.definition == definition
        if is_same and definition.lossless and key not in self._configured:
            # Reconnecting would use up a delivery of each message that it holds.
            return
        self._end(definition)
        source = local_source(self.kernel, definition)
        if present is not None and local_source(self.kernel, present.definition) is not source:
            forget_offset(self.kernel, present.definition)
        self._store.put(_KIND, key, (self._store.get(_KIND, key) or {}) | _to_saved(definition))
        self._shovels[key] = shovel
        self._hold_expiry(shovel)
        shovel.start()

    def delete(self, definition: Definition) -> None:
        self._end(definition)
        self._store.delete(_KIND, _key(definition))
        self._store.delete(_MOVED_KIND, _key(definition))
        self._store.delete(_POSITION_KIND, _key(definition))
        forget_offset(self.kernel, definition)

    def _new(self, definition: Definition) -> Shovel:
        shovel = Shovel(self.kernel, definition, self._moved)
        if definition.lossless:
            shovel.pump.moved = self._store.get(_MOVED_KIND, _key(definition)) or 0
        shovel.position.restore(self._store.get(_POSITION_KIND, _key(definition)))
        return shovel

    def restart(self, definition: Definition) -> None:
        """Close a shovel's connections, and start it anew."""
        shovel = self._new(definition)
        self._stop(_key(definition))
        self._shovels[_key(definition)] = shovel
        shovel.start()

    def _moved(self, shovel: Shovel, count: int) -> None:
        self._save_count(shovel, count)
        self._save_position(shovel)
        self._delete_if_done(shovel)

    def _delete_if_done(self, shovel: Shovel) -> None:
        is_current = self._shovels.get(_key(shovel.definition)) is shovel
        if shovel.is_done and is_current and not shovel.definition.paused:
            self.delete(shovel.definition)

    def _save_count(self, shovel: Shovel, count: int) -> None:
        """Save a lossless shovel's count of messages, so that it survives restarts and changes."""
        key = _key(shovel.definition)
        if shovel.definition.lossless and (current := self._shovels.get(key)) is not None:
            if current is not shovel:
                current.pump.moved += count
            self._store.put(_MOVED_KIND, key, current.pump.moved)

    def _save_position(self, shovel: Shovel) -> None:
        key, saved = _key(shovel.definition), shovel.position.to_saved()
        if self._shovels.get(key) is not shovel or saved == self._store.get(_POSITION_KIND, key):
            return
        if saved is None:
            self._store.delete(_POSITION_KIND, key)
        else:
            self._store.put(_POSITION_KIND, key, saved)

    def _check_configured(self, definition: Definition) -> None:
        for name in ("delete_after", "delete_after_seconds", "parameter"):
            if getattr(definition, name):
                raise PreconditionFailed(f"{name} is not for a shovel in the configuration file")
        ends = locations(definition, self.kernel.registry)
        if rewrites(definition):
            Rewriter(definition, ends, self.kernel.settings.name)
        for path in definition.password_files():
            self.kernel.reloader.secret(path, private=True)

    def _sweep(self) -> None:
        for shovel in list(self._shovels.values()):
            self._hold_expiry(shovel)
            # Its destination may not have confirmed anything yet.
            self._save_position(shovel)
            self._delete_if_done(shovel)

    def _hold_expiry(self, shovel: Shovel) -> None:
        if shovel.admission is not None and (queue := shovel.admission.queue()) is not None:
            self._queues.expiry_holds.hold(queue)

    def _follow_deleted_vhosts(self) -> None:
        for key, shovel in list(self._shovels.items()):
            if shovel.definition.vhost not in self._queues.hosts and key not in self._configured:
                self.delete(shovel.definition)

    def _end(self, definition: Definition) -> None:
        if _key(definition) in self._configured:
            raise PreconditionFailed(f"shovel {definition.name!r} is in the configuration file")
        self._stop(_key(definition))

    def _stop(self, key: str) -> None:
        if (shovel := self._shovels.pop(key, None)) is not None:
            shovel.stop()
            self._stopping = [
                each for each in (*self._stopping, shovel) if not each.stopped.is_set()
            ]


@contextlib.contextmanager
def _configuring(definition: Definition) -> Iterator[None]:
    try:
        yield
    except (ParleyError, UrlError) as error:
        raise StartError(f"shovel {definition.name!r}: {error}") from error


def _key(definition: Definition) -> str:
    return f"{definition.vhost}\0{definition.name}"


def _to_saved(definition: Definition) -> dict[str, Any]:
    """Return the saved form of a definition.

    Release 0.1.0 would run it without the options that came later, so it then sees it as paused.
    """
    known = {name: getattr(definition, name) for name in (*_RELEASED_FIELDS, *_HARMLESS_TO_DROP)}
    is_later = Definition(**known) != definition
    return attrs.asdict(definition) | {
        "paused": definition.paused or is_later,
        _RESUMES: is_later and not definition.paused,
    }


def _from_saved(saved: dict[str, Any]) -> Definition:
    return restore(Definition, saved | {"paused": False} if saved.get(_RESUMES) else saved)


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [ShovelSwiftlet]
