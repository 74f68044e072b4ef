"""The naming context for asyncio. It has the blocking one's names."""

import contextlib
from collections.abc import Callable
from typing import Any, Self, TypeVar

from parleymq.aio import Connection, Opening, Session, connect
from parleymq.stacks.jndi.engine.bindings import Binding
from parleymq.stacks.jndi.engine.client import NamingClient, RoundTrips
from parleymq.stacks.model.replies import NAMING_QUEUE

from .core import Alias, ContextCore, Factory, VersionedFactory, binding_of

__all__ = ["Alias", "Binding", "ConnectionFactory", "Context", "Factory"]

T = TypeVar("T")


class ConnectionFactory(VersionedFactory):
    def connect(
        self, user: str | None = None, password: str | None = None, **options: Any
    ) -> Opening[Connection]:
        return connect(**self._arguments(user, password, options))


class Context(ContextCore):
    _held: tuple[Connection, Session, NamingClient] | None = None

    async def __aenter__(self) -> Self:
        await self.close()
        self._held = await self._open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def lookup(self, name: str) -> Any:
        found = await self._run(lambda client: client.lookup(name))
        return found if isinstance(found, str) else ConnectionFactory(*self._choose(found))

    async def list(self, prefix: str = "") -> list[Binding]:
        return await self._run(lambda client: client.bindings(prefix))

    async def bind(self, name: str, value: str | Alias | Factory) -> None:
        await self._run(lambda client: client.bind(binding_of(name, value), replace=False))

    async def rebind(self, name: str, value: str | Alias | Factory) -> None:
        await self._run(lambda client: client.bind(binding_of(name, value), replace=True))

    async def unbind(self, name: str) -> None:
        await self._run(lambda client: client.unbind(name))

    async def jndi_version(self) -> int:
        return (await self._run(NamingClient.greet)).version

    async def close(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            await held[0].close()

    async def _open(self) -> tuple[Connection, Session, NamingClient]:
        async with contextlib.AsyncExitStack() as on_failure:
            opening = connect(self._url, version=self._version, **self._options)
            connection = await on_failure.enter_async_context(opening)
            session = await connection.session()
            on_failure.pop_all()
        return connection, session, self._new_client()

    async def _run(self, operation: Callable[[NamingClient], RoundTrips[T]]) -> T:
        held = self._held
        connection, session, client = held or await self._open()
        async with contextlib.nullcontext() if held else connection:
            exchange = operation(client)
            try:
                body = next(exchange)
                while True:
                    reply = await session.request(NAMING_QUEUE, body, timeout=self._timeout)
                    body = exchange.send(reply.body)
            except StopIteration as finished:
                result: T = finished.value
                return result
