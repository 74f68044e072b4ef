"""`/api/health/checks`, and the older checks."""

import datetime
import time
from typing import Final

from aiohttp import web

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.swiftlets.ha.swiftlet import HaSwiftlet
from parleymq.swiftlets.mgmt.call import MONITORING
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.net.tls import certificates
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet
from parleymq.swiftlets.web.replies import reply

from .api_request import ApiRequest, RouteTable
from .nodes import listeners

TABLE: Final = RouteTable()

_CHECKS: Final = "/health/checks"
_LEADERS: Final = f"{_CHECKS}/quorum-queues-without-elected-leaders"
_DAYS: Final = {"days": 1, "weeks": 7, "months": 30, "years": 365}
_NO_LISTENER: Final = "No active listener"
_PROTOCOLS: Final = {
    **dict.fromkeys(("amqp091", "amqp0-9-1", "amqp10", "amqp1.0", "smqp", "mqtt", "stomp"), "amqp"),
    **dict.fromkeys(("amqps", "amqps10", "smqps", "mqtt/ssl", "stomp/ssl"), "amqp/ssl"),
    "prometheus": "http",
}

# A router that does not serve has answered 503 before these. One that does has all its queues.
TABLE.answers(
    "GET",
    *(f"{_CHECKS}/{name}" for name in ("virtual-hosts", "is-in-service", "ready-to-serve-clients")),
    f"{_CHECKS}/metadata-store/initialized",
    f"{_CHECKS}/metadata-store/initialized/with-data",
    *(
        f"{_LEADERS}/{scope}{pattern}"
        for scope in ("all-vhosts", "vhost/{vhost}")
        for pattern in ("", "/pattern/{pattern}")
    ),
    value={"status": "ok"},
)


def _verdict(problem: str, **details: object) -> web.Response:
    if problem:
        return reply({"status": "failed", "reason": problem, **details}, 503)
    return reply({"status": "ok", **details})


@TABLE.route(
    "GET",
    f"{_CHECKS}/alarms",
    f"{_CHECKS}/local-alarms",
    "/healthchecks/node",
    "/healthchecks/node/{node}",
    "/aliveness-test/{vhost}",
)
async def _alarms(request: ApiRequest) -> web.Response:
    space = request.call.kernel.get(StoreSwiftlet).space
    if not space.reason:
        return _verdict("")
    alarm = {"node": request.node, "resource": "disk" if space.short else "replication"}
    return _verdict(space.reason, alarms=[alarm])


@TABLE.route("GET", f"{_CHECKS}/node-is-quorum-critical")
async def _critical(request: ApiRequest) -> web.Response:
    """The check fails if stopping this instance would leave too few copies to take messages."""
    ha = request.call.kernel.get(HaSwiftlet)
    if not ha.settings.group:
        return _verdict("", reason="single node cluster")
    if ha.copies() > ha.settings.min_copies:
        return _verdict("")
    return _verdict("too few other instances are in sync", queues=[])


@TABLE.route("GET", f"{_CHECKS}/reached-target-cluster-size")
async def _enough_copies(request: ApiRequest) -> web.Response:
    ha = request.call.kernel.get(HaSwiftlet)
    is_short = bool(ha.settings.group) and ha.copies() < ha.settings.min_copies
    return _verdict("too few instances are in sync" if is_short else "")


@TABLE.route("GET", f"{_CHECKS}/below-node-connection-limit")
async def _below_limit(request: ApiRequest) -> web.Response:
    return _verdict(request.call.kernel.get(NetSwiftlet).refusal(0))


@TABLE.route("GET", f"{_CHECKS}/port-listener/{{port}}")
async def _port(request: ApiRequest) -> web.Response:
    port, ports = _number(request, "port"), sorted({each["port"] for each in listeners(request)})
    return (
        _verdict("", port=port)
        if port in ports
        else _verdict(_NO_LISTENER, missing=port, ports=ports)
    )


@TABLE.route("GET", f"{_CHECKS}/protocol-listener/{{protocol}}")
async def _protocol(request: ApiRequest) -> web.Response:
    active = sorted({each["protocol"] for each in listeners(request)})
    asked = (name.strip().lower() for name in request["protocol"].split(","))
    if missing := [name for name in asked if _PROTOCOLS.get(name, name) not in active]:
        return _verdict(_NO_LISTENER, missing=missing, protocols=active)
    return _verdict("", protocols=active)


@TABLE.route("GET", f"{_CHECKS}/certificate-expiration/{{within}}/{{unit}}")
async def _certificates(request: ApiRequest) -> web.Response:
    if (days := _DAYS.get(request["unit"].lower())) is None:
        raise PreconditionFailed(f"the unit must be one of {', '.join(_DAYS)}")
    until = time.time() + _number(request, "within") * days * 86400
    expiring = [
        {
            "node": request.node,
            "certfile": each.file if request.call.has_tag(MONITORING) else "",
            "certfile_expires_on": [
                datetime.datetime.fromtimestamp(each.ends, datetime.UTC).strftime(
                    "%Y-%m-%d %H:%M:%S"
                )
            ],
        }
        for each in certificates(request.call.kernel.reloader)
        if each.ends < until
    ]
    return _verdict("Certificates expiring", expired=expiring) if expiring else _verdict("")


def _number(request: ApiRequest, part: str) -> int:
    if not (request[part].isascii() and request[part].isdigit() and len(request[part]) < 10):
        raise PreconditionFailed(f"{part} must be a whole number")
    return int(request[part])
