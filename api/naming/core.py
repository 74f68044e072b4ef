"""The code that the blocking and the asyncio context share: everything but the I/O."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from parleymq.negotiation import Pins, Registry
from parleymq.plugins import checked_pins, family_registry
from parleymq.stacks.jndi.engine import bindings, features
from parleymq.stacks.jndi.engine.bindings import Binding, Factories, factory_name
from parleymq.stacks.jndi.engine.client import NamingClient
from parleymq.stacks.kit.urls import Token, Url
from parleymq.stacks.model.errors import Unsupported
from parleymq.stacks.smqp.engine.features import FAMILY


@attrs.frozen
class Alias:
    """Bind this to make one name refer to another."""

    name: str


@attrs.frozen(kw_only=True)
class Factory:
    """Bind this to make a connection factory with settings of its own."""

    versions: Sequence[int] | None = None
    """The SMQP versions that the factory offers. By default, all that the router serves."""
    hosts: str | None = None
    """The hosts, as in a URL: `one:5672,two:5672`. By default, the looking-up context's."""
    heartbeat: float | None = None
    """The heartbeat interval, in seconds."""
    reconnect: bool | float | None = None
    """The `reconnect` argument of `connect`."""


def binding_of(name: str, value: str | Alias | Factory) -> Binding:
    if isinstance(value, str):
        return Binding(name, bindings.DESTINATION, value)
    if isinstance(value, Alias):
        return Binding(name, bindings.ALIAS, value.name)
    if not isinstance(value, Factory):
        raise TypeError(f"bind a destination, an Alias or a Factory, not {type(value).__name__}")
    options = attrs.asdict(value, filter=lambda _, given: given is not None)
    return Binding(name, bindings.FACTORY, options=options)


@attrs.frozen
class VersionedFactory:
    """A connection factory, fixed to the SMQP version that was chosen when it was looked up."""

    version: int
    versions: tuple[int, ...]
    """All versions that the router's versioned container had entries for."""
    url: Url
    _options: Mapping[str, Any] = attrs.field(repr=False)

    def _arguments(
        self, user: str | None, password: str | None, options: Mapping[str, Any]
    ) -> dict[str, Any]:
        url = self.url
        if user is not None:
            # The context's password is never tried for another user.
            url = attrs.evolve(url, user=user, password=password or "", token=None, has_user=True)
        elif password is not None:
            url = attrs.evolve(url, password=password, token=None)
        if "version" in options:
            raise TypeError("a factory keeps its version; pin the context that looks it up")
        return {**self._options, **options, "url": url, "version": self.version}


class ContextCore:
    def __init__(
        self,
        url: str | Url | None = None,
        *,
        version: int | None = None,
        jndi_version: int | None = None,
        timeout: float = 10,
        token: Token | None = None,
        pins: Pins | None = None,
        registry: Registry | None = None,
    ) -> None:
        """`version` pins the context's connection, and the entry that it picks from a container."""
        pins = checked_pins(pins)
        self._url = (url if isinstance(url, Url) else Url.parse(url)).for_login(token)
        self._timeout = timeout
        self._version = self._url.version if version is None else version
        self._options: dict[str, Any] = {"timeout": timeout, "pins": pins, "registry": registry}
        stacks = (registry or family_registry(FAMILY)).stacks(FAMILY)
        offered = pins.offered(FAMILY, stacks, self._version)
        self._factories = {s.version: factory_name(s) for s in offered}
        naming = registry or family_registry(features.FAMILY)
        self._installed = naming.stacks(features.FAMILY, features.NamingStack)
        self._offered = pins.offered(features.FAMILY, self._installed, jndi_version)

    def _new_client(self) -> NamingClient:
        return NamingClient(self._installed, self._offered)

    def _choose(self, found: Factories) -> tuple[int, tuple[int, ...], Url, dict[str, Any]]:
        """Pick the newest entry of the container for which this client has the same stack."""
        container, settings = found.container, found.options
        if container.family != FAMILY:
            raise Unsupported(f"this client has no factories for {container.family!r}")
        offered = self._factories.items()
        # An entry of the same number with another name is somebody else's stack.
        version, _ = container.select(v for v, n in offered if container.entries.get(v, n) == n)
        url, options = self._url, dict(self._options)
        if "hosts" in settings:
            url = attrs.evolve(url, hosts=Url.parse(f"{FAMILY}://{settings['hosts']}").hosts)
        if "heartbeat" in settings:
            url = attrs.evolve(url, heartbeat_ms=round(1000 * settings["heartbeat"]))
        if "reconnect" in settings:
            options["reconnect"] = settings["reconnect"]
        return version, tuple(sorted(container.entries)), url, options
