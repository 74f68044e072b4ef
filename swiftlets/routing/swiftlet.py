"""The Routing Swiftlet: starts the links, and takes the operator's questions and commands."""

import contextlib
from collections.abc import Container, Iterator
from typing import Any, Final

from parleymq.negotiation import PinError, hookimpl
from parleymq.stacks.kit.urls import Url, UrlError
from parleymq.stacks.mgmt.engine import hints
from parleymq.stacks.model.errors import NotFound, ParleyError, PreconditionFailed
from parleymq.stacks.model.route import ROUTER_NAME, checked_labels
from parleymq.stacks.smqpr.engine.features import FAMILY, NOTICE_FAMILY, ROUTE_FAMILY
from parleymq.stacks.smqpr.engine.link import AnsweringEnd
from parleymq.stacks.smqpr.engine.notices import RemoteNotices
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.kernel.kernel import Kernel, StartError, Swiftlet
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.net.url_files import UrlFiles, watch_early
from parleymq.swiftlets.queues.queue import DELAYED, UNDELIVERABLE
from parleymq.swiftlets.queues.swiftlet import DEFAULT_VHOST
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from . import status
from .authenticator import RouterAuthenticator, lockout_warnings
from .dialler import Dialler, log, shown
from .network import Network
from .settings import LinkSettings, RoutingSettings

_LINK_KIND: Final = "routing.link"
_STATIC_KIND: Final = "routing.static"
_MAX_LINK_COST: Final = 65535
_TICK_MS: Final = 100


class RoutingSwiftlet(Swiftlet[RoutingSettings]):
    name = "routing"
    requires = ("store", "auth", "queues", "broker", "topics")
    before = ("net",)
    settings_class = RoutingSettings

    def __init__(self, kernel: Kernel, settings: RoutingSettings) -> None:
        super().__init__(kernel, settings)
        urls = (link.url for link in self._configured_links())
        self._files = watch_early(kernel.reloader, urls, lambda url: Url.parse(url, read=False))

    def check(self) -> None:
        kernel, settings = self.kernel, self.settings
        try:
            checked_labels(settings.labels)
        except ValueError as error:
            raise StartError(f"routing.labels cannot be used: {error}") from error
        names: set[str] = set()
        with _configuring():
            for family in (ROUTE_FAMILY, NOTICE_FAMILY):
                kernel.pins.offered(family, kernel.registry.stacks(family))
            for link in self._configured_links():
                names.add(self._check_link(link, names))
            for route in settings.static_routes:
                self._check_static(route.router, route.via)

    async def start(self) -> None:
        kernel = self.kernel
        self._net, self._store = kernel.get(NetSwiftlet), kernel.get(StoreSwiftlet).store
        self._diallers: dict[str, Dialler] = {}
        self.network = Network(kernel, self.settings)
        self.node = node = self.network.node
        self.datagrams = node.datagrams
        authenticator = RouterAuthenticator(kernel.get(AuthSwiftlet).authenticator, node)
        self._net.serve(FAMILY, lambda wire, stack: AnsweringEnd(wire, stack, node, authenticator))
        with _configuring():
            for link in self._configured_links():
                self._add_dialler(link)
            for route in self.settings.static_routes:
                self._set_static(route.router, route.via)
        self._restore()
        for dialler in self._diallers.values():
            dialler.start()
        self._ticker = kernel.turn.every(_TICK_MS, self._tick)

    async def stop(self) -> None:
        self._ticker.cancel()
        for dialler in self._diallers.values():
            dialler.stop()

    def reachable(self, router: str) -> bool:
        return router == self.node.name or self.node.towards(router) is not None

    def links(self) -> list[status.LinkStatus]:
        users = self.kernel.get(AuthSwiftlet).users
        return status.links(self.node, self._diallers, self._store.all(_LINK_KIND), users)

    def lockout_warnings(self) -> list[str]:
        """Name each link that is up as the guest, who has ended."""
        return lockout_warnings(self.node, self.kernel.get(AuthSwiftlet).users)

    def routes(self) -> list[status.RouteStatus]:
        return status.routes(self.node)

    def backlogs(self) -> list[status.BacklogStatus]:
        return [status.backlog(self.node, forwarder) for forwarder in self.network.backlogs]

    def routers(self) -> list[status.RouterStatus]:
        """Return every known router but this one."""
        remotes, empty = self.network.interests.exchange.remotes, RemoteNotices()
        return [
            status.RouterStatus(
                name=name,
                reachable=self.reachable(name),
                release=about["release"],
                labels=about["labels"],
                via=status.via(self.node, name),
                notice_stack=remotes.get(name, empty).stack,
                subscriptions=len(remotes.get(name, empty).notices),
            )
            for name, about in sorted(self.network.known.items())
        ]

    def add_link(self, name: str, url: str, cost: int = 1) -> None:
        if not name:
            raise PreconditionFailed("a link needs a name")
        self._add_dialler(LinkSettings(name=name, url=url, cost=cost)).start()
        self._store.put(_LINK_KIND, name, {"url": url, "cost": cost})

    def remove_link(self, name: str) -> None:
        if self._store.get(_LINK_KIND, name) is None:
            if name in self._diallers:
                raise PreconditionFailed(f"the link {name!r} is in the configuration")
            raise NotFound(f"no link {name!r} is dialled from here")
        self._store.delete(_LINK_KIND, name)
        if name in self._diallers:
            self._diallers.pop(name).stop()

    def add_static_route(self, router: str, via: str = "") -> None:
        self._refuse_configured(router)
        self._set_static(router, via)
        self._store.put(_STATIC_KIND, router, {"via": via})

    def remove_static_route(self, router: str) -> None:
        self._refuse_configured(router)
        if self.node.static.pop(router, None) is None:
            raise NotFound(f"no static route to {router!r}")
        self._store.delete(_STATIC_KIND, router)
        self.network.route_changed(router)

    def forget(self, router: str, discard: bool = False) -> None:
        """Make a router unknown. Unless `discard` is given, its backlogs must be empty."""
        if router not in self.network.known:
            raise NotFound(f"no router {router!r} is known")
        if router in self.node.static:
            raise PreconditionFailed(f"remove the static route to {router!r} first")
        if self.reachable(router) or router in self.node.neighbours:
            raise PreconditionFailed(f"router {router!r} can be reached, so it stays known")
        queues = [forwarder.queue for forwarder in self.network.backlogs.of(router)]
        waiting = sum(
            q.ready + q.unsettled + q.held_count(DELAYED) + q.held_count(UNDELIVERABLE)
            for q in queues
        )
        if waiting and not discard:
            raise PreconditionFailed(
                f"{waiting} messages wait for router {router!r}; {hints.DISCARD}"
            )
        self.network.forget(router)

    def _configured_links(self) -> list[LinkSettings]:
        return [*(LinkSettings(url=url) for url in self.settings.connect), *self.settings.links]

    def _restore(self) -> None:
        """Restore saved links and routes. A bad one is skipped, so that it can be removed."""
        for name, saved in self._store.all(_LINK_KIND).items():
            try:
                self._add_dialler(
                    LinkSettings(name=name, url=saved["url"], cost=saved["cost"]), False
                )
            except ParleyError as error:
                log.warning("the saved link %r is not used: %s", name, error)
        for router, saved in self._store.all(_STATIC_KIND).items():
            if router not in self.node.static and self.node.name not in (router, saved["via"]):
                self._set_static(router, saved["via"])

    def _add_dialler(self, link: LinkSettings, is_new: bool = True) -> Dialler:
        name = self._check_link(link, self._diallers, is_new)
        try:
            dialler = Dialler(link.url, link.cost, self.node, self._net, self.settings.redial_ms)
        except UrlError as error:
            raise PreconditionFailed(str(error)) from error
        self._diallers[name] = dialler
        return dialler

    def _check_link(self, link: LinkSettings, taken: Container[str], is_new: bool = True) -> str:
        """Refuse a link that could never work, and return its name."""
        if not link.url.strip():
            raise PreconditionFailed("a link needs a URL")
        if not 1 <= link.cost <= _MAX_LINK_COST:
            raise PreconditionFailed(f"a link's cost is from 1 to {_MAX_LINK_COST}")
        try:
            url = Url.parse(link.url, read=False)
            if is_new and (url.vhost != DEFAULT_VHOST or url.heartbeat_ms):
                raise PreconditionFailed(
                    "a link's URL takes no virtual host and no heartbeat: a link serves every"
                    " virtual host, and routing.heartbeat_ms gives its heartbeat"
                )
            if url.token is not None or url.plain:
                raise PreconditionFailed("a link logs in with SCRAM or a certificate only")
            UrlFiles(self.kernel.reloader, url)
            self.kernel.pins.offered(FAMILY, self.kernel.registry.stacks(FAMILY), url.version)
        except (UrlError, PinError) as error:
            raise PreconditionFailed(str(error)) from error
        if (name := link.name or shown(url)) in taken:
            raise PreconditionFailed(f"there is already a link {name!r}")
        return name

    def _check_static(self, router: str, via: str) -> None:
        for name in (router, via) if via else (router,):
            if not ROUTER_NAME.fullmatch(name) or name == self.kernel.settings.name:
                raise PreconditionFailed(
                    f"a static route needs another router's name, not {name!r}"
                )

    def _set_static(self, router: str, via: str) -> None:
        self._check_static(router, via)
        self.node.static[router] = via
        self.network.know(router, {})
        self.network.route_changed(router)

    def _refuse_configured(self, router: str) -> None:
        if any(route.router == router for route in self.settings.static_routes):
            raise PreconditionFailed(f"the static route to {router!r} is in the configuration")

    def _tick(self) -> None:
        for neighbour in self.node.neighbours.values():
            neighbour.streams.retry()
        self.network.backlogs.tick()


@contextlib.contextmanager
def _configuring() -> Iterator[None]:
    try:
        yield
    except (ParleyError, PinError) as error:
        raise StartError(f"the routing settings cannot be used: {error}") from error


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [RoutingSwiftlet]
