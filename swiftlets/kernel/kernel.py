"""Starts Swiftlets in dependency order, and stops them in reverse."""

import asyncio
import contextlib
import graphlib
import logging
import socket
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Generic, TypeVar

import attrs

from parleymq.negotiation import Pins, PluginError, Registry

from .budgets import LEAST_MEMORY_BYTES, Budgets, default_memory_bytes
from .clock import Clock
from .container import memory_limit_bytes
from .logs import configure_log
from .reloader import Reloader
from .scheduler import Scheduler
from .settings import ConfigError, setting
from .turn import WAIT, Turn

log = logging.getLogger("parleymq.kernel")

S = TypeVar("S")
W = TypeVar("W", bound="Swiftlet[Any]")

ROUTER_SECTION = "router"


class StartError(Exception):
    """The router cannot start, or cannot go on. The text says why, in one line."""


@attrs.frozen(kw_only=True)
class NoSettings:
    pass


@attrs.frozen(kw_only=True)
class RouterSettings:
    name: str = setting(
        "router1", "The router's name in a network.", flag="name", pattern=r"[\w.-]{1,64}"
    )
    release: int = setting(
        0, "Serve and offer native stacks up to this version only. 0 is all.", flag="release"
    )
    plugins: tuple[str, ...] = setting((), "A module to load as a plugin.", flag="plugin")
    log_level: str = setting(
        "info",
        "debug, info, warning or error.",
        flag="log-level",
        pattern="debug|info|warning|error",
    )
    memory_bytes: int = setting(
        0,
        "The budget for all that clients make the router hold. 0 is 192 MiB,"
        " or less in a small container.",
        flag="memory-bytes",
    )

    def __attrs_post_init__(self) -> None:
        if 0 < self.memory_bytes < LEAST_MEMORY_BYTES:
            raise ConfigError(f"router.memory_bytes must be 0, or at least {LEAST_MEMORY_BYTES}")


class Swiftlet(Generic[S]):
    """One service of the router. Its settings are the section of its name in the TOML file."""

    name: ClassVar[str]
    requires: ClassVar[tuple[str, ...]] = ()
    """The Swiftlets that start before this one."""
    before: ClassVar[tuple[str, ...]] = ()
    """The Swiftlets that start after this one. Name "net" to be there for the first connection."""
    settings_class: ClassVar[type[Any]] = NoSettings

    def __init__(self, kernel: "Kernel", settings: S) -> None:
        self.kernel = kernel
        self.settings = settings

    def check(self) -> None:
        """Raise StartError for a wrong setting. It is called once, before any Swiftlet starts.

        An HA standby starts few Swiftlets, so it would otherwise fail only when it takes over.
        """

    async def start(self) -> None:
        """Raise StartError for what the operator has to put right."""

    async def stop(self) -> None:
        """Release what `start` took. The kernel calls this only if `start` returned."""

    def addresses(self) -> list[str]:
        """The URLs at which it listens, for the ready line."""
        return []

    def extra_addresses(self) -> list[str]:
        """Further URLs. They end the ready line, so that the others keep their places in it."""
        return []


def swiftlet_classes(registry: Registry) -> list[type[Swiftlet[Any]]]:
    """Every registered Swiftlet, each after those that it depends on."""
    classes: dict[str, type[Swiftlet[Any]]] = {}
    plugins: dict[str, str] = {}
    for plugin, found in registry.collect("parleymq_swiftlets", type):
        if not issubclass(found, Swiftlet) or not hasattr(found, "name"):
            raise PluginError(
                f"plugin {plugin!r} is refused: make {found!r} a Swiftlet with a name"
            )
        if found.name in classes or found.name == ROUTER_SECTION:
            raise PluginError(f"plugin {plugin!r} is refused: rename its Swiftlet {found.name!r}")
        classes[found.name], plugins[found.name] = found, plugin
    order: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for name, found in classes.items():
        if missing := [other for other in (*found.requires, *found.before) if other not in classes]:
            problem = f"its Swiftlet {name!r} needs {missing[0]!r}; install that"
            raise PluginError(f"plugin {plugins[name]!r} is refused: {problem}")
        order.add(name, *found.requires)
        for later in found.before:
            order.add(later, name)
    try:
        return [classes[name] for name in order.static_order()]
    except graphlib.CycleError as error:
        raise PluginError(f"Swiftlets wait for each other: {' > '.join(error.args[1])}") from None


def sections(registry: Registry) -> dict[str, type[Any]]:
    """The settings class of each section of the configuration."""
    declared = {found.name: found.settings_class for found in swiftlet_classes(registry)}
    return {ROUTER_SECTION: RouterSettings} | {
        name: settings for name, settings in declared.items() if settings is not NoSettings
    }


class Kernel:
    """One run of a router's Swiftlets. After `restart`, another kernel takes its place."""

    def __init__(
        self,
        registry: Registry,
        config: Mapping[str, Any],
        clock: Clock,
        pins: Pins,
        previous: "Kernel | None" = None,
    ) -> None:
        self.registry = registry
        self.pins = pins
        self.turn = Turn(clock)
        self.scheduler = Scheduler(self.turn)
        self.reloader: Reloader = Reloader(self.turn, previous.reloader if previous else None)
        self.settings: RouterSettings = config[ROUTER_SECTION]
        self.budgets = Budgets(self._memory_bytes())
        self.release = self._apply_release()
        self.failure = ""
        self.stopping: asyncio.Event = previous.stopping if previous else asyncio.Event()
        self.restarts: int = previous.restarts + 1 if previous else 0
        self.sockets: dict[tuple[str, int], socket.socket] = previous.sockets if previous else {}
        """The listening sockets, by option and repetition, so that a restart keeps their ports."""
        self.kept: dict[str, Any] = previous.kept if previous else {}
        """The state that each Swiftlet passes on across a restart, by the Swiftlet's name."""
        self.standing_by = False
        """Set while the router is ready, but another instance serves its clients."""
        self.on_ready: Callable[[Kernel], None] | None = None
        self._restarting = asyncio.Event()
        self.swiftlets = [
            found(self, config.get(found.name, NoSettings()))
            for found in swiftlet_classes(registry)
        ]
        self._by_kind: dict[type[Any], Any] = {}
        self._started: list[Swiftlet[Any]] = []
        configure_log(self.settings.log_level)

    def get(self, kind: type[W]) -> W:
        """Return the Swiftlet of this class."""
        if kind not in self._by_kind:
            self._by_kind[kind] = next(each for each in self.swiftlets if isinstance(each, kind))
        found: W = self._by_kind[kind]
        return found

    def addresses(self) -> list[str]:
        """Return the URLs at which the router listens."""
        swiftlets = self.swiftlets[::-1]
        usual = [url for swiftlet in swiftlets for url in swiftlet.addresses()]
        return usual + [url for swiftlet in swiftlets for url in swiftlet.extra_addresses()]

    def settings_of(self, section: str) -> Any:
        """Return the current settings of one section."""
        return self._owner_of(section).settings

    def change_setting(self, section: str, key: str, value: Any) -> None:
        """Replace a setting of the running router. The caller has checked the value."""
        owner = self._owner_of(section)
        owner.settings = attrs.evolve(owner.settings, **{key: value})

    def resize_memory(self) -> None:
        """Apply a change of `router.memory_bytes`."""
        self.budgets.memory.resize(self._memory_bytes())

    @contextlib.contextmanager
    def stand_by(self) -> Iterator[None]:
        """Within this block the router counts as ready, though another instance serves."""
        self.standing_by = True
        try:
            self.ready()
            yield
        finally:
            self.standing_by = False

    def is_serving(self) -> bool:
        """Whether every Swiftlet runs, and clients may use them."""
        ending = self.stopping.is_set() or self._restarting.is_set()
        started = len(self._started) == len(self.swiftlets)
        return started and self.turn.output_verdict() < WAIT and not ending

    def ready(self) -> None:
        """Announce that every listener accepts connections. Only the first call counts."""
        announce, self.on_ready = self.on_ready, None
        if announce is not None:
            announce(self)

    async def run(self) -> None:
        """Run until `stopping` is set or `restart` is called. Either also cancels the start."""
        starting = asyncio.create_task(self.start())
        ends = [asyncio.create_task(event.wait()) for event in (self.stopping, self._restarting)]
        try:
            await asyncio.wait([starting, *ends], return_when=asyncio.FIRST_COMPLETED)
            if starting.done():
                starting.result()
                self.ready()
                await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in (starting, *ends):
                task.cancel()
            await asyncio.wait([starting])
            await self.stop()

    def restart(self) -> None:
        """Have a new kernel replace this one, on the same listening sockets."""
        self._restarting.set()

    async def start(self) -> None:
        """Check the settings, and start the Swiftlets in the order of their needs."""
        try:
            for swiftlet in () if self.restarts else self.swiftlets:
                swiftlet.check()
            for swiftlet in self.swiftlets:
                await swiftlet.start()
                self._started.append(swiftlet)
        except BaseException:
            await self.stop()
            raise

    async def stop(self) -> None:
        """Stop the Swiftlets, the last one first."""
        while self._started:
            swiftlet = self._started.pop()
            try:
                await swiftlet.stop()
            except Exception:
                log.exception("the %s Swiftlet did not stop cleanly", swiftlet.name)
        self.turn.closed = True
        self.turn.clock.close()

    def fail(self, reason: str) -> None:
        """Ask whoever runs the router to stop it, because it cannot go on safely."""
        self.failure = self.failure or reason
        self.stopping.set()

    def _owner_of(self, section: str) -> Any:
        if section == ROUTER_SECTION:
            return self
        return next(each for each in self.swiftlets if each.name == section)

    def _memory_bytes(self) -> int:
        return self.settings.memory_bytes or default_memory_bytes(memory_limit_bytes())

    def _apply_release(self) -> int:
        """Drop the stacks that are newer than `--release`, and return the release in effect."""
        registry, release = self.registry, self.settings.release
        versions = [stack.version for stack in registry.all_stacks() if not stack.is_foreign]
        if not release:
            return max(versions, default=0)
        if not any(version <= release for version in versions):
            raise ConfigError(f"release {release} has no stack; the oldest is {min(versions)}")
        registry.keep_release(release)
        return release
