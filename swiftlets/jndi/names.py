"""The names as one client may see and change them."""

import heapq
from collections.abc import Iterator

from parleymq.negotiation import Container
from parleymq.stacks.jndi.engine.bindings import (
    DESTINATION,
    FACTORY,
    Binding,
    Factories,
    factory_name,
)
from parleymq.stacks.model.destination import (
    QUEUE_PREFIX,
    TOPIC_EXCHANGE,
    TOPIC_PREFIX,
    Destination,
)
from parleymq.stacks.model.errors import AccessRefused, NotFound, Unsupported
from parleymq.stacks.smqp.engine.features import FAMILY
from parleymq.swiftlets.auth.users import ADMINISTRATOR
from parleymq.swiftlets.broker.client import BrokerClient
from parleymq.swiftlets.broker.names import RESERVED_PREFIX
from parleymq.swiftlets.broker.permissions import CONFIGURE, READ, WRITE
from parleymq.swiftlets.net.greeting import Offers

from .checks import check_name
from .directory import NameDirectory


class ClientNames:
    def __init__(self, client: BrokerClient, directory: NameDirectory, offers: Offers) -> None:
        self._client = client
        self._vhost = client.vhost
        self._directory = directory
        self._offers = offers

    def lookup(self, name: str) -> str | Factories:
        check_name(name)
        for step in self._directory.follow(self._vhost, name):
            if not self._may_see(step):
                label = self._client.host.label("name", step)
                raise AccessRefused(f"lookup of {label} refused for user {self._client.user!r}")
        binding = self._directory.find(self._vhost, step)
        if binding is None:
            if not step.startswith(TOPIC_PREFIX) and self._queue_name(step) is None:
                through = "" if step == name else f", to which the alias {name!r} leads"
                raise NotFound(f"no {self._client.host.label('name', step)}{through}")
            return str(Destination.parse(step))
        if binding.kind == FACTORY:
            return self._factories(binding)
        if binding.kind != DESTINATION:
            raise Unsupported(f"{step!r} is of the kind {binding.kind!r}, from a later release")
        return binding.target

    def page(self, prefix: str, after: str, most: int) -> list[Binding]:
        bindings = self._directory.bindings(self._vhost)
        names = (n for n in {*bindings, *self._queues()} if n > after and n.startswith(prefix))
        first = heapq.nsmallest(most, filter(self._may_see, names))
        return [bindings.get(name) or Binding(name, DESTINATION, name) for name in first]

    def bind(self, binding: Binding, replace: bool) -> None:
        self._require_configure(binding.name)
        if "hosts" in binding.options:
            user = self._client.permissions.principal.user
            user.require("send other users' logins to other hosts", ADMINISTRATOR)
        self._directory.bind(self._vhost, binding, replace)
        self._client.sync_all()

    def unbind(self, name: str) -> None:
        self._require_configure(name)
        self._directory.unbind(self._vhost, name)
        self._client.sync_all()

    def _require_configure(self, name: str) -> None:
        check_name(name)
        self._client.permissions.require(CONFIGURE, "name", name)
        # A binding hides the queue or topic of the same name, however that is spelled.
        self._client.permissions.require(CONFIGURE, "name", self._guarded_as(name))

    def _may_see(self, name: str) -> bool:
        rights, guarded = self._client.permissions.rights, self._guarded_as(name)
        is_public = name in self._directory.registered
        return is_public or any(rights.allows(r, guarded) for r in (READ, WRITE, CONFIGURE))

    def _guarded_as(self, name: str) -> str:
        """Return the name that permissions are matched against."""
        return TOPIC_EXCHANGE if name.startswith(TOPIC_PREFIX) else self._queue_name(name) or name

    def _queue_name(self, address: str) -> str | None:
        name = address.removeprefix(QUEUE_PREFIX).replace("@@", "@")
        return name if self._is_public_queue(name) and str(Destination(name)) == address else None

    def _is_public_queue(self, name: str) -> bool:
        queue = self._client.host.queues.get(name)
        return queue is not None and queue.owner is None and not name.startswith(RESERVED_PREFIX)

    def _queues(self) -> Iterator[str]:
        names = filter(self._is_public_queue, self._client.host.queues)
        return (str(Destination(name)) for name in names)

    def _factories(self, binding: Binding) -> Factories:
        """List the factories anew at each lookup, since a version can be retired at any time."""
        options = dict(binding.options)
        versions = options.pop("versions", None)
        served = [s for s in self._offers.served(FAMILY) if not versions or s.version in versions]
        return Factories(Container(FAMILY, {s.version: factory_name(s) for s in served}), options)
