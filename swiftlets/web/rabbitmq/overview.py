"""`/api/overview`."""

from typing import Final

from aiohttp import web

from parleymq.stacks.kit.identity import VERSION
from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.swiftlets.broker.global_parameters import CLUSTER_TAGS
from parleymq.swiftlets.broker.usage import CHURN
from parleymq.swiftlets.kernel.slices import sliced
from parleymq.swiftlets.mgmt.call import MONITORING, Call
from parleymq.swiftlets.mgmt.entities.global_parameters import parameters_of
from parleymq.swiftlets.queues.rules.rules import CLASSIC
from parleymq.swiftlets.web.reading import items, sums
from parleymq.swiftlets.web.replies import reply

from . import nodes
from .api_request import ApiRequest, RouteTable
from .connections import visible
from .figures import depths, message_stats, zeros
from .rates import FIELDS, ZEROS, unroutable

TABLE: Final = RouteTable()


async def totals(request: ApiRequest, calls: list[Call]) -> tuple[Row, Row]:
    """Return the depths and the message statistics, summed over the calls' vhosts."""
    hosts = [call.host for call in calls]
    counts = await sums(request.scheduler, calls, FIELDS)
    for host in hosts:
        for index, count in enumerate(host.topology.counters.of_deleted_queues.values()[:4], 2):
            counts[index] += count
    moving = [request.rates.of_hosts.get(host.name, ZEROS) for host in hosts]
    rates = list(map(sum, zip(ZEROS, *moving, strict=True)))
    stats = message_stats(counts, rates) | zeros("confirm", "drop_unroutable", "return_unroutable")
    stats |= request.rates.figures(*((host.name, unroutable(host)) for host in hosts))
    return depths(counts, rates), stats


@TABLE.route("GET", "/overview")
async def _overview(request: ApiRequest) -> Row:
    calls, parameters = request.calls(), parameters_of(request.call)
    queue_totals, stats = await totals(request, calls)
    objects = dict.fromkeys(("queues", "exchanges", "consumers"), 0)
    async for (call,) in sliced(request.scheduler, calls, 1):
        for kind in objects:
            objects[kind] += len(items(call, kind))
    objects |= {kind: len(await visible(request, kind)) for kind in ("connections", "channels")}
    monitors, tags = request.call.has_tag(MONITORING), parameters.get(CLUSTER_TAGS)
    return nodes.VERSIONS | {
        "product_name": "ParleyMQ",
        "product_version": VERSION,
        "management_version": nodes.API_VERSION,
        "cluster_name": parameters.cluster_name(),
        "cluster_tags": tags if isinstance(tags, dict) else {},
        "node": request.node,
        "node_tags": {},
        "default_queue_type": CLASSIC,
        "disable_stats": False,
        "enable_queue_totals": False,
        "is_op_policy_updating_enabled": True,
        "sample_retention_policies": {"global": [], "basic": [], "detailed": []},
        "statistics_db_event_queue": 0,
        "exchange_types": nodes.exchange_types(request),
        "message_stats": stats | zeros("disk_reads", "disk_writes"),
        "queue_totals": queue_totals,
        "object_totals": objects,
        "churn_rates": nodes.churn(request) if monitors else zeros(*CHURN),
        "listeners": nodes.listeners(request) if monitors else [],
        "contexts": nodes.contexts(request) if monitors else [],
    }


@TABLE.route("GET", "/version")
async def _version(request: ApiRequest) -> web.Response:
    return reply(nodes.API_VERSION)
