"""The caller's end. Each operation yields the bodies to send, and is given each reply's body."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import attrs

from parleymq.negotiation import Container, VersionRefused
from parleymq.stacks.kit import carried
from parleymq.stacks.kit.codec import Decoded
from parleymq.stacks.kit.table import Feature
from parleymq.stacks.model.errors import ProtocolError, error_from

from . import features
from .bindings import Binding, Factories
from .features import NamingStack
from .options import check_options

T = TypeVar("T")
RoundTrips: TypeAlias = Generator[bytes, bytes, T]


class NamingClient:
    def __init__(self, installed: Sequence[NamingStack], offered: Sequence[NamingStack]) -> None:
        self._installed = installed
        self._caller = carried.CarriedClient(features.FAMILY, offered)

    def greet(self) -> RoundTrips[NamingStack]:
        return self._caller.stack or self._caller.accept((yield self._caller.hello()))

    def lookup(self, name: str) -> RoundTrips[str | Factories]:
        reply = yield from self._ask(features.LOOKUP, {"name": name}, "destination", "container")
        fields = reply.fields
        if reply.name == "destination":
            return str(fields["address"])
        entries = dict(_rows(fields["entries"], int, str))
        check_options(fields["options"], ignore_unknown=True)
        return Factories(Container(fields["family"], entries), fields["options"])

    def bindings(self, prefix: str) -> RoundTrips[list[Binding]]:
        found: list[Binding] = []
        while True:
            after = found[-1].name if found else ""
            reply = yield from self._ask(
                features.LIST, {"prefix": prefix, "after": after}, "listed"
            )
            page = [Binding(*row) for row in _rows(reply.fields["bindings"], str, str, str, dict)]
            found += page
            if not reply.fields["more"]:
                return found
            if not page or page[-1].name <= after:
                raise ProtocolError("the router's list of names does not move on")

    def bind(self, binding: Binding, replace: bool) -> RoundTrips[None]:
        yield from self._ask(features.BIND, attrs.asdict(binding) | {"replace": replace}, "ok")

    def unbind(self, name: str) -> RoundTrips[None]:
        yield from self._ask(features.UNBIND, {"name": name}, "ok")

    def _ask(
        self, feature: Feature, fields: Mapping[str, Any], *expected: str
    ) -> RoundTrips[Decoded]:
        """Send a request and return its reply, which must be one of the `expected` frames."""
        try:
            reply = yield from self._ask_once(feature, fields)
        except VersionRefused:
            # The router may have come back as another release.
            reply = yield from self._ask_once(feature, fields)
        if reply.name == "error":
            raise error_from(reply.fields["code"], reply.fields["reason"])
        if reply.name not in expected:
            raise ProtocolError(f"{reply.name} is no answer to {feature.name}")
        return reply

    def _ask_once(self, feature: Feature, fields: Mapping[str, Any]) -> RoundTrips[Decoded]:
        stack = yield from self.greet()
        if feature not in stack.required():
            stack.require(feature, self._installed)
        return self._caller.unpack((yield self._caller.pack(feature.name, fields)))


def _rows(rows: list[Any], *kinds: type) -> list[Any]:
    if any(type(row) is not list or tuple(map(type, row)) != kinds for row in rows):
        raise ProtocolError(f"each row must be {', '.join(kind.__name__ for kind in kinds)}")
    return rows
