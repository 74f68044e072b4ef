"""`/api/definitions`."""

from typing import Any, Final

from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.stacks.model.errors import Unsupported
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.slices import ReadOnce, gathered, sliced, stretches
from parleymq.swiftlets.mgmt.definitions import PRODUCT_NAME
from parleymq.swiftlets.mgmt.entities.global_parameters import parameters_of
from parleymq.swiftlets.mgmt.entities.queues.host_definitions import metadata_of

from .api_request import ApiRequest, RouteTable
from .nodes import API_VERSION

TABLE: Final = RouteTable()

_PATHS: Final = ("/definitions", "/definitions/{vhost}", "/all-configuration")
_OF_A_VHOST: Final = ("policies", "parameters", "queues", "exchanges", "bindings")
_OF_THE_ROUTER: Final = ("users", "vhosts", "permissions", "topic_permissions", "global_parameters")


@TABLE.route("GET", *_PATHS)
async def _export(request: ApiRequest) -> Row:
    document: Row = await request.run("router", "", "export")
    about: Row = {"rabbit_version": API_VERSION, "rabbitmq_version": API_VERSION}
    if not (vhost := request["vhost"]):
        name = parameters_of(request.call).cluster_name()
        about |= {"rabbitmq_definition_format": "cluster", "original_cluster_name": name}
        return about | {"explanation": f"Definitions of cluster {name!r}"} | document
    host = request.call.host
    about |= {
        "product_name": PRODUCT_NAME,
        "product_version": document["product_version"],
        "rabbitmq_definition_format": "single_virtual_host",
        "original_vhost_name": vhost,
        "explanation": f"Definitions of virtual host {vhost!r}",
        "metadata": metadata_of(host),
        "description": host.options.description,
        "limits": dict(host.options.limits),
    }
    return about | {
        key: await _of_vhost(request.scheduler, document[key], vhost) for key in _OF_A_VHOST
    }


async def _of_vhost(scheduler: Scheduler, items: list[Row], vhost: str) -> list[Row]:
    kept = ReadOnce()
    async for (some,) in sliced(scheduler, stretches(items), 1):
        kept += [item for item in some if item.pop("vhost") == vhost]
    return kept


@TABLE.route("POST", *_PATHS)
async def _import(request: ApiRequest) -> None:
    document = request.body
    if request["vhost"]:
        for key in filter(document.get, _OF_THE_ROUTER):
            raise Unsupported(f"{key!r} is not for one vhost; post it to /api/definitions")
        document = {
            key: await _moved(request.scheduler, items, request["vhost"])
            for key, items in document.items()
        }
    await request.run("router", "", "import", document=document)


async def _moved(scheduler: Scheduler, items: Any, vhost: str) -> Any:
    """Put every item in the vhost.

    Anything but a list of objects is left for the import to refuse.
    """
    if not isinstance(items, list):
        return items
    return await gathered(
        scheduler, (i | {"vhost": vhost} if isinstance(i, dict) else i for i in items)
    )
