"""The HA Swiftlet. It holds back the rest of the router until this instance is elected."""

from typing import TYPE_CHECKING, Any

from parleymq.negotiation import hookimpl
from parleymq.swiftlets.kernel.kernel import Kernel, StartError, Swiftlet
from parleymq.swiftlets.kernel.settings import declared
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from .identity import FILE
from .options import TunnelEndFactory
from .settings import HaSettings

if TYPE_CHECKING:
    from .runner import Runner
    from .status import InstanceStatus


class HaSwiftlet(Swiftlet[HaSettings]):
    name = "ha"
    requires = ("web",)
    before = ("store",)
    settings_class = HaSettings

    def __init__(self, kernel: Kernel, settings: HaSettings) -> None:
        super().__init__(kernel, settings)
        self.runner: Runner | None = None
        self._tunnels: dict[str, tuple[TunnelEndFactory, TunnelEndFactory]] = {}

    def add_tunnel(
        self, family: str, on_active: TunnelEndFactory, on_standby: TunnelEndFactory
    ) -> None:
        """Run a family of table stacks between the active and each standby that has it too.

        Call it from a Swiftlet that starts before this one. Each function makes a `TunnelEnd` from
        a `TunnelWire` and the negotiated stack.
        """
        self._tunnels[family] = (on_active, on_standby)

    def is_in_sync(self) -> bool:
        """Whether this instance serves, or is a standby that could take over."""
        instance = self.runner and self.runner.instance
        return self.kernel.is_serving() or bool(instance and instance.is_standby_in_sync())

    def instances(self) -> "dict[str, InstanceStatus]":
        """Return the group's instances by id. Only the active knows them."""
        return {} if self.runner is None else self.runner.describe()

    def copies(self) -> int:
        """Return how many running instances are in sync."""
        return sum(each.in_sync and each.role != "absent" for each in self.instances().values())

    async def start(self) -> None:
        if not self.settings.group:
            self._check_alone()
            return
        # A router without HA need not pay for importing etcd's client.
        from .runner import Runner

        self.runner = Runner(self.kernel, self.settings, self._tunnels)
        try:
            await self.runner.become_active()
        except BaseException:
            await self.runner.stop()
            raise

    async def stop(self) -> None:
        if self.runner is not None:
            await self.runner.stop()

    def _check_alone(self) -> None:
        for setting in declared({self.name: HaSettings}):
            if getattr(self.settings, setting.key) != setting.default:
                raise StartError(f"--{setting.flag} needs --ha-group NAME")
        identity = self.kernel.get(StoreSwiftlet).disk.folder / FILE
        if identity.is_file():
            raise StartError(
                f"{identity.parent} belongs to an HA group; give --ha-group,"
                f" or remove {identity} to run it alone from now on"
            )


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [HaSwiftlet]
