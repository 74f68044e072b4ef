"""The routing section of the configuration."""

import attrs

from parleymq.stacks.model.route import MAX_HOPS
from parleymq.stacks.smqpr.engine.table import Filter
from parleymq.swiftlets.kernel.settings import setting

from .dialler import FIRST_PAUSE_MS


@attrs.frozen(kw_only=True)
class LinkSettings:
    url: str = attrs.field(repr=False)
    name: str = ""
    cost: int = 1


@attrs.frozen(kw_only=True)
class StaticRoute:
    router: str
    via: str = ""


@attrs.frozen(kw_only=True)
class RoutingSettings:
    connect: tuple[str, ...] = setting((), "The URL of a router to link to.", flag="connect")
    former_name: str = setting(
        "", "The name that it had, if it is being renamed.", flag="former-name"
    )
    links: tuple[LinkSettings, ...] = setting(
        (), "Routers to link to, each with url; optionally name and cost."
    )
    static_routes: tuple[StaticRoute, ...] = setting(
        (), "Routers that are known before any route is, each with router; optionally via."
    )
    filters: tuple[Filter, ...] = setting(
        (), "Which routes pass, each with neighbour, and accept or announce."
    )
    labels: dict[str, str] = setting({}, "Labels that other routers show for this one.")  # noqa: RUF009
    hop_limit: int = setting(32, "The longest route, in links.", least=1, most=MAX_HOPS - 1)
    heartbeat_ms: int = setting(
        10_000, "The heartbeat of links. Twice this in silence ends one.", least=200
    )
    redial_ms: int = setting(
        3000, "The longest pause between two attempts to link.", least=FIRST_PAUSE_MS
    )
    backlog_messages: int = setting(
        1_000_000, "How many messages may wait for one router in one backlog.", least=1
    )
    backlog_bytes: int = setting(
        0, "How many bytes of bodies may wait there. 0 is a tenth of the disk, up to 1 GiB."
    )
    away_ms: int = setting(
        60_000, "How long a router's non-durable subscriptions count while it cannot be reached."
    )
