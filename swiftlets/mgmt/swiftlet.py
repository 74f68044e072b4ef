"""The Management Swiftlet: builds the tree, and serves it to tools here and across the network."""

import pkgutil
import time
from typing import Any, Final

import attrs

from parleymq.negotiation import hookimpl
from parleymq.stacks.kit.scram import MECHANISM
from parleymq.stacks.kit.verifier import Verifier
from parleymq.stacks.mgmt.engine.features import FAMILY
from parleymq.stacks.mgmt.engine.server import RouterContext, ServerEnd, ToolHandler
from parleymq.stacks.model.errors import AccessRefused
from parleymq.stacks.model.ports.broker import Login
from parleymq.stacks.model.ports.wire import Wire
from parleymq.swiftlets.auth.principal import principal_of
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.kernel.kernel import Kernel, Swiftlet
from parleymq.swiftlets.kernel.settings import setting
from parleymq.swiftlets.net.connection import Connection
from parleymq.swiftlets.net.swiftlet import NetSwiftlet

from . import entities
from .call import require_manager
from .definitions import Section
from .history import History
from .importer import Importer
from .live_settings import LiveSettings
from .model import Live, StackUsers
from .relay import Relay
from .session import ToolSession
from .tree import Tree
from .versions import Versions

_SAMPLE_MS: Final = 10_000


@attrs.frozen(kw_only=True)
class ManagementSettings:
    sample_ms: int = setting(
        10_000, "How often depths and rates are sampled for the history.", least=50
    )
    stuck_ms: int = setting(
        30_000, "A queue needs attention once no message has left it for this long.", least=1
    )


class ManagementSwiftlet(Swiftlet[ManagementSettings]):
    name = "mgmt"
    settings_class = ManagementSettings
    requires = ("store", "auth", "queues", "broker", "topics", "jndi", "routing")
    before = ("net",)

    def __init__(self, kernel: Kernel, settings: ManagementSettings) -> None:
        super().__init__(kernel, settings)
        # An HA standby starts this Swiftlet during a failover, which must not wait for imports.
        for part in pkgutil.iter_modules(entities.__path__, f"{entities.__name__}."):
            kernel.registry.load(f"{part.name}.entities" if part.ispkg else part.name)

    async def start(self) -> None:
        kernel = self.kernel
        self.started_at_ms = kernel.turn.now_ms()
        self._started_at_monotonic_ms = kernel.turn.monotonic_ms()
        self.tree = Tree(kernel)
        self.live_settings = LiveSettings(kernel, self.tree.parts(Live))
        self.versions = Versions(kernel, self.tree.parts(StackUsers))
        self.importer = Importer(kernel, self.tree.parts(Section))
        self.history = History(kernel, self.settings.sample_ms, self.settings.stuck_ms)
        self.relay = Relay(kernel, self._accept)
        self._context = RouterContext(
            router=kernel.settings.name,
            release=kernel.release,
            login=self._login,
            admit=self._admit,
            monotonic_ms=lambda: time.monotonic_ns() // 1_000_000,
        )
        kernel.get(NetSwiftlet).serve(FAMILY, self._accept)
        self._ticker = kernel.turn.every(_SAMPLE_MS, self.versions.sample)

    def uptime_ms(self) -> int:
        return self.kernel.turn.monotonic_ms() - self._started_at_monotonic_ms

    async def stop(self) -> None:
        self._ticker.cancel()
        self.history.stop()
        self.importer.stop()
        self.versions.save_times()

    def _accept(self, wire: Wire, stack: Any) -> ServerEnd:
        return ServerEnd(wire, stack, self._context)

    def _login(self, wire: Wire, mechanism: str) -> Login:
        if mechanism != MECHANISM and self.relay.carries(wire):
            raise AccessRefused("a relayed login must use SCRAM, which hides the password")
        return self.kernel.get(AuthSwiftlet).authenticator.login(wire, mechanism)

    def _admit(self, end: ServerEnd, login: Login) -> tuple[ToolHandler, Verifier | None]:
        if isinstance(end.wire, Connection) and end.wire.closed:
            raise AccessRefused("the connection has ended")
        principal = principal_of(login)
        require_manager(principal.user, self.kernel)
        session = ToolSession(self.kernel, self.tree, self.relay, end, principal)
        return session, principal.user.verifier


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [ManagementSwiftlet]
