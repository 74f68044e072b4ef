"""The bindings of every virtual host, and their place in the store."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Final

import attrs

from parleymq.stacks.jndi.engine.bindings import ALIAS, Binding
from parleymq.stacks.model.errors import LimitExceeded, NotFound, PreconditionFailed
from parleymq.swiftlets.queues.hosts.host import HostObserver, VirtualHost
from parleymq.swiftlets.queues.hosts.saved_definitions import restore
from parleymq.swiftlets.store.store import Store

from .checks import check_binding

MAX_BINDINGS: Final = 10_000
MAX_ALIASES_IN_A_ROW: Final = 16
_KIND: Final = "jndi"


class NameDirectory(HostObserver):
    """Holds the bindings. It checks no permission: `ClientNames` does that for clients."""

    def __init__(self, store: Store) -> None:
        self.registered: dict[str, Binding] = {}
        """The bindings that Swiftlets provide in every virtual host. They are not saved."""
        self._store = store
        self._saved: defaultdict[str, dict[str, Binding]] = defaultdict(dict)
        for saved in store.all(_KIND).values():
            self._saved[saved["vhost"]][saved["name"]] = restore(Binding, saved)

    def register(self, binding: Binding) -> None:
        check_binding(binding)
        self.registered[binding.name] = binding

    def bindings(self, vhost: str) -> dict[str, Binding]:
        return self._saved[vhost] | self.registered

    def find(self, vhost: str, name: str) -> Binding | None:
        return self.registered.get(name) or self._saved[vhost].get(name)

    def follow(self, vhost: str, name: str) -> Iterator[str]:
        """Yield the name, and then each name that its aliases lead to."""
        first = name
        for _ in range(MAX_ALIASES_IN_A_ROW + 1):
            yield name
            binding = self.find(vhost, name)
            if binding is None or binding.kind != ALIAS:
                return
            name = binding.target
        raise LimitExceeded(f"{first!r} leads through more than {MAX_ALIASES_IN_A_ROW} aliases")

    def bind(self, vhost: str, binding: Binding, replace: bool = False) -> None:
        """Binding a name to what it already stands for is no error."""
        name, saved = binding.name, self._saved[vhost]
        check_binding(binding)
        self._refuse_registered(name)
        if saved.get(name, binding) != binding and not replace:
            raise PreconditionFailed(f"{name!r} is already bound; rebind or unbind it")
        if name not in saved and len(saved) >= MAX_BINDINGS:
            raise LimitExceeded(f"a virtual host is limited to {MAX_BINDINGS} bindings")
        if binding.kind == ALIAS and name in self.follow(vhost, binding.target):
            raise PreconditionFailed(f"the alias {name!r} would lead back to itself")
        saved[name] = binding
        # Keys that a later release saved are kept.
        earlier = self._store.get(_KIND, _key(vhost, name)) or {}
        self._store.put(
            _KIND, _key(vhost, name), earlier | attrs.asdict(binding) | {"vhost": vhost}
        )

    def unbind(self, vhost: str, name: str) -> None:
        self._refuse_registered(name)
        if self._saved[vhost].pop(name, None) is None:
            raise NotFound(f"{name!r} is not bound in vhost {vhost!r}")
        self._store.delete(_KIND, _key(vhost, name))

    def host_deleted(self, host: VirtualHost) -> None:
        for name in self._saved.pop(host.name, {}):
            self._store.delete(_KIND, _key(host.name, name))

    def _refuse_registered(self, name: str) -> None:
        if name in self.registered:
            raise PreconditionFailed(f"{name!r} is the router's own name, and cannot be changed")


def _key(vhost: str, name: str) -> str:
    return f"{vhost}\0{name}"
