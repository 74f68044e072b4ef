"""Runs an instance in a real router: its sockets, its thread for etcd, and its restarts."""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from typing import Any, Final

from parleymq.negotiation import NegotiationError
from parleymq.stacks.kit.table import TableStack
from parleymq.stacks.kit.urls import Url, UrlError, host_and_port
from parleymq.stacks.model.ports.wire import Endpoint, Wire
from parleymq.stacks.smqpha.engine.features import FAMILY, LOG_FAMILY, STATE_FAMILY
from parleymq.stacks.smqpha.engine.link import Tunnel, TunnelWire
from parleymq.stacks.smqpha.engine.state import StateEnd, state_end
from parleymq.swiftlets.kernel.kernel import Kernel, StartError
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.net.listener import is_loopback
from parleymq.swiftlets.net.scratch import remove_scratch_files
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.net.tls import watch_client
from parleymq.swiftlets.store.errors import Damage, StoreError
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from . import shared_state
from .active_wiring import ActiveWiring
from .coordination import connect
from .fence import LeaseFence
from .instance import Instance
from .options import InstanceOptions, TunnelEndFactory
from .settings import HaSettings
from .standby import Standby
from .start_renewal import StartRenewal
from .status import InstanceStatus, describe_instances

log = limited_log("ha")

_SHARE_MS: Final = 1000


class Runner:
    def __init__(
        self,
        kernel: Kernel,
        settings: HaSettings,
        tunnels: dict[str, tuple[TunnelEndFactory, TunnelEndFactory]],
    ) -> None:
        self._kernel = kernel
        self._settings = settings
        self._net, self._storage = kernel.get(NetSwiftlet), kernel.get(StoreSwiftlet)
        self._counters: dict[str, Any] = {}
        self._tunnels = tunnels | {
            STATE_FAMILY: (
                lambda wire, stack: StateEnd(wire, stack, {}),
                self._standby_state_end,
            )
        }
        self._fence = LeaseFence(kernel.turn.clock)
        kernel.turn.add_output_gate(self._fence)
        self._elected = asyncio.Event()
        self._dialling: asyncio.Task[None] | None = None
        self._dial_problem = ""
        self._stepping_down = False
        self._wiring: ActiveWiring | None = None
        self._renewal: StartRenewal | None = None
        self._cleanup = contextlib.ExitStack()
        self.instance: Instance | None = None

    async def become_active(self) -> None:
        """Stand by until elected. The rest of the router starts when this returns."""
        kernel, disk = self._kernel, self._storage.disk
        sockets = [self._cleanup.enter_context(each) for each in self._net.bind()]
        try:
            options = self._options()
            coordinator = self._cleanup.enter_context(
                connect(self._settings, kernel, self._is_active)
            )
            disk.lock()
            self._cleanup.callback(disk.unlock)
            remove_scratch_files(disk.folder)
            standby = Standby(disk, options, self)
            standby.continuity = kernel.kept.get("ha", standby.continuity)
            self._cleanup.callback(standby.copy.close)
            self.instance = Instance(kernel.turn, standby, coordinator, options, self)
            self._cleanup.callback(kernel.turn.every(_SHARE_MS, self._share).cancel)
            await self._stand_by(sockets)
            self._renewal = StartRenewal(self.instance)
            self._storage.start_from(await self._promote(self.instance))
        except (StoreError, UrlError, NegotiationError, OSError) as error:
            raise StartError(f"the HA instance cannot start: {error}") from error
        self._storage.when_open(self._lead)

    async def stop(self) -> None:
        if self._dialling is not None:
            self._dialling.cancel()
        if self._renewal is not None:
            await asyncio.to_thread(self._renewal.join)
        if self.instance is not None:
            self.instance.stop()
            self._kernel.turn.clock.close()
            await asyncio.to_thread(self.instance.poller.give_up_lease)
        self._cleanup.close()

    def describe(self) -> dict[str, InstanceStatus]:
        instance = self.instance
        if instance is None or instance.active is None:
            return {}
        return describe_instances(instance.active, instance.view)

    def remove(self, instance: str) -> None:
        assert self.instance is not None and self.instance.active is not None
        self.instance.active.remove(instance)

    def dial(self, address: str, make: Callable[[Wire, Any], Endpoint]) -> None:
        if self._dialling is not None:
            self._dialling.cancel()
        self._dialling = asyncio.create_task(self._dial(address, make))

    def elected(self) -> None:
        self._fence.note_election()
        self._elected.set()

    def may_serve_until(self, time_ms: int) -> None:
        if not self._stepping_down:
            self._fence.open_until(time_ms)

    def may_serve_clients_until(self, time_ms: int) -> None:
        self._fence.open_to_clients_until(time_ms)

    def seen_as_active(self, time_ms: int) -> None:
        self._fence.note_reading(time_ms)

    def shortage_changed(self, reason: str) -> None:
        self._storage.space.block_for(reason)

    def step_down(self, reason: str) -> None:
        if not self._stepping_down:
            self._stepping_down = True
            self._fence.shut()
            log.warning("this instance steps down: %s", reason)
            self.hand_over()

    def hand_over(self) -> None:
        assert self.instance is not None
        if self.instance.active is not None:
            self.instance.active.is_leaving = True
        self._kernel.kept["ha"] = self.instance.standby.continuity
        self._kernel.restart()

    def fail(self, reason: str) -> None:
        self._kernel.fail(reason)

    async def _stand_by(self, sockets: list[socket.socket]) -> None:
        loop, kernel = asyncio.get_running_loop(), self._kernel
        for listening in sockets:
            loop.add_reader(listening.fileno(), _refuse_connection, listening)
        try:
            with kernel.stand_by():
                await self._elected.wait()
        finally:
            for listening in sockets:
                loop.remove_reader(listening.fileno())

    async def _promote(self, instance: Instance) -> Any:
        # On a thread, so that the lease is renewed however long the log is.
        promoting = asyncio.ensure_future(asyncio.to_thread(instance.promote))
        try:
            return await asyncio.shield(promoting)
        except Damage as damage:
            if instance.won is None or len(instance.won.members) == 1:
                raise
            # As a standby it is repaired from the others. The restart cancels this start.
            self.step_down(str(damage))
            await asyncio.Event().wait()
        finally:
            await asyncio.wait([promoting])

    def _lead(self) -> None:
        assert self.instance is not None
        self.instance.lead(self._storage.store)
        assert self.instance.active is not None
        self._wiring = ActiveWiring(self._kernel, self.instance.active, self._counters)
        self._kernel.turn.call_later(0, self._share)

    async def _dial(self, address: str, make: Callable[[Wire, Any], Endpoint]) -> None:
        assert self.instance is not None
        try:
            host, port = Url.parse(f"smqp://{address}").hosts[0]
            tls = None if self._tls is None else self._tls.value.context
            await self._net.dial_native(host, port, tls, self._stacks(FAMILY, True), make)
        except (OSError, NegotiationError, UrlError) as error:
            # Dials follow each other quickly, so a problem is logged only when it changes.
            problem = f"cannot reach the active at {address}: {str(error) or 'timed out'}"
            if problem != self._dial_problem:
                self._dial_problem = problem
                log.info("%s", problem)
            self.instance.standby.follower.dial_failed()
        else:
            self._dial_problem = ""

    def _standby_state_end(self, wire: TunnelWire, stack: Any) -> StateEnd:
        """The active needs this instance's free space before it sends the log."""
        end = StateEnd(wire, stack, self._counters)
        end.share(shared_state.standby_state(self._storage.disk))
        return end

    def _share(self) -> None:
        assert self.instance is not None
        link = self.instance.standby.follower.link
        if self._wiring and self._renewal and self._kernel.is_serving():
            self._renewal.end()
            self._wiring.share_counters()
        elif link is not None and (end := state_end(link)):
            end.share(shared_state.standby_state(self._storage.disk))

    def _stacks(self, family: str, outgoing: bool) -> list[TableStack]:
        stacks = self._kernel.registry.stacks(family, TableStack)
        return self._kernel.pins.offered(family, stacks) if outgoing else stacks

    def _options(self) -> InstanceOptions:
        settings, net = self._settings, self._net
        if not all(self._stacks(family, True) for family in (FAMILY, LOG_FAMILY)):
            raise StartError(f"release {self._kernel.release} has no {FAMILY} stack, so no HA")
        host, port = net.address
        if not settings.secret_file and not is_loopback(host):
            raise StartError("beyond loopback, an HA group needs --ha-secret-file")
        if settings.tls_ca and net.tls is None:
            raise StartError("--ha-tls-ca needs --net-tls-certificate, or nothing is encrypted")
        reloader = self._kernel.reloader
        try:
            self._tls = None if net.tls is None else watch_client(reloader, settings.tls_ca)
        except ValueError as error:
            raise StartError(str(error)) from error
        secret = reloader.secret(settings.secret_file, True) if settings.secret_file else None
        named = socket.getfqdn() if host in ("0.0.0.0", "::") else net.settings.bind
        return InstanceOptions(
            address=settings.advertise or host_and_port((named, port)),
            release=self._kernel.release,
            router=self._kernel.settings.name,
            secret=lambda: "" if secret is None else secret.value.strip(),
            min_copies=settings.min_copies,
            lease_seconds=settings.lease_seconds,
            timeout_ms=settings.timeout_ms,
            force=settings.force,
            stepped_down="ha" in self._kernel.kept,
            served_log_stacks=self._stacks(LOG_FAMILY, False),
            offered_log_stacks=self._stacks(LOG_FAMILY, True),
            active_tunnels=self._tunnels_for(False),
            standby_tunnels=self._tunnels_for(True),
        )

    def _tunnels_for(self, standby: bool) -> dict[str, Tunnel]:
        return {
            family: Tunnel(self._stacks(family, standby), makes[standby])
            for family, makes in self._tunnels.items()
        }

    def _is_active(self) -> bool:
        return self._elected.is_set() and not self._stepping_down


def _refuse_connection(listening: socket.socket) -> None:
    """Close a new connection at once, so that a client of any protocol tries its next host."""
    with contextlib.suppress(BlockingIOError, ConnectionAbortedError):
        listening.accept()[0].close()
