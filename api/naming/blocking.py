"""The blocking naming context."""

import contextlib
from collections.abc import Callable
from typing import Any, Self, TypeVar

from parleymq.client.blocking import Connection, Session, connect
from parleymq.stacks.jndi.engine.bindings import Binding
from parleymq.stacks.jndi.engine.client import NamingClient, RoundTrips
from parleymq.stacks.model.replies import NAMING_QUEUE

from .core import Alias, ContextCore, Factory, VersionedFactory, binding_of

T = TypeVar("T")


class ConnectionFactory(VersionedFactory):
    def connect(
        self, user: str | None = None, password: str | None = None, **options: Any
    ) -> Connection:
        """Connect as the context's user, or as `user`. Options are those of `connect`."""
        return connect(**self._arguments(user, password, options))


class Context(ContextCore):
    """Connects for each call, so it needs no closing. Inside `with`, it keeps one connection."""

    _held: tuple[Connection, Session, NamingClient] | None = None

    def __enter__(self) -> Self:
        self.close()
        self._held = self._open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def lookup(self, name: str) -> Any:
        """Return a `ConnectionFactory`, or a destination for `producer` and `consumer`."""
        found = self._run(lambda client: client.lookup(name))
        return found if isinstance(found, str) else ConnectionFactory(*self._choose(found))

    def list(self, prefix: str = "") -> list[Binding]:
        """The bindings and queues that this user may look up, by name."""
        return self._run(lambda client: client.bindings(prefix))

    def bind(self, name: str, value: str | Alias | Factory) -> None:
        """Bind a name, and return once that is on disk. A `str` value is a destination."""
        self._run(lambda client: client.bind(binding_of(name, value), replace=False))

    def rebind(self, name: str, value: str | Alias | Factory) -> None:
        self._run(lambda client: client.bind(binding_of(name, value), replace=True))

    def unbind(self, name: str) -> None:
        self._run(lambda client: client.unbind(name))

    def jndi_version(self) -> int:
        """The version of the naming protocol that this context and its router agree on."""
        return self._run(NamingClient.greet).version

    def close(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            held[0].close()

    def _open(self) -> tuple[Connection, Session, NamingClient]:
        with contextlib.ExitStack() as on_failure:
            connection = connect(self._url, version=self._version, **self._options)
            session = on_failure.enter_context(connection).session()
            on_failure.pop_all()
        return connection, session, self._new_client()

    def _run(self, operation: Callable[[NamingClient], RoundTrips[T]]) -> T:
        held = self._held
        connection, session, client = held or self._open()
        with contextlib.nullcontext() if held else connection:
            exchange = operation(client)
            try:
                body = next(exchange)
                while True:
                    reply = session.request(NAMING_QUEUE, body, timeout=self._timeout)
                    body = exchange.send(reply.body)
            except StopIteration as finished:
                result: T = finished.value
                return result
