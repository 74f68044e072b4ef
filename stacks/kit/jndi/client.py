"""The caller's end. Each operation yields the bodies to send, and is given each reply's body."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import attrs

from parleymq.negotiation import Container, VersionRefused
from parleymq.stacks.kit import carried
from parleymq.stacks.kit.codec import Decoded
from parleymq.stacks.kit.table import Feature
from parleymq.stacks.model.errors import error_from

from . import features
from .bindings import Binding, Factories
from .features import NamingStack

T = TypeVar("T")
Exchange: TypeAlias = Generator[bytes, bytes, T]


class NamingClient:
    def __init__(self, installed: Sequence[NamingStack], offered: Sequence[NamingStack]) -> None:
        self._installed = installed
        self._caller = carried.Caller(features.FAMILY, offered)

    def greet(self) -> Exchange[NamingStack]:
        return self._caller.stack or self._caller.accept((yield self._caller.hello()))

    def lookup(self, name: str) -> Exchange[str | Factories]:
        reply = yield from self._ask(features.LOOKUP, {"name": name})
        fields = reply.fields
        if reply.name == "destination":
            return str(fields["address"])
        return Factories(Container(fields["family"], dict(fields["entries"])), fields["options"])

    def bindings(self, prefix: str) -> Exchange[list[Binding]]:
        found: list[Binding] = []
        while True:
            after = found[-1].name if found else ""
            reply = yield from self._ask(features.LIST, {"prefix": prefix, "after": after})
            found += [Binding(*row) for row in reply.fields["bindings"]]
            if not reply.fields["more"]:
                return found

    def bind(self, binding: Binding, replace: bool) -> Exchange[None]:
        yield from self._ask(features.BIND, attrs.asdict(binding) | {"replace": replace})

    def unbind(self, name: str) -> Exchange[None]:
        yield from self._ask(features.UNBIND, {"name": name})

    def _ask(self, feature: Feature, fields: Mapping[str, Any]) -> Exchange[Decoded]:
        try:
            reply = yield from self._ask_once(feature, fields)
        except VersionRefused:
            # The router may have come back as another release.
            reply = yield from self._ask_once(feature, fields)
        if reply.name == "error":
            raise error_from(reply.fields["code"], reply.fields["reason"])
        return reply

    def _ask_once(self, feature: Feature, fields: Mapping[str, Any]) -> Exchange[Decoded]:
        stack = yield from self.greet()
        if feature not in stack.required():
            stack.require(feature, self._installed)
        return self._caller.unpack((yield self._caller.pack(feature.name, fields)))
