"""Look up connection factories and destinations by name. `naming.aio` is the same for asyncio."""

from parleymq.stacks.jndi.engine.bindings import Binding

from .blocking import ConnectionFactory, Context
from .core import Alias, Factory

__all__ = ["Alias", "Binding", "ConnectionFactory", "Context", "Factory"]
