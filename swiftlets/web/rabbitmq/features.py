"""`/api/feature-flags` and `/api/deprecated-features`, by which tools choose what to ask for."""

from typing import Final

from parleymq.stacks.model.errors import Unsupported
from parleymq.swiftlets.auth.users import ADMINISTRATOR

from .api_request import ApiRequest, RouteTable

TABLE: Final = RouteTable()

_FLAGS: Final = {
    "detailed_queues_endpoint": "The listing /api/queues/detailed",
    "drop_unroutable_metric": "Unroutable messages are counted",
    "feature_flags_v2": "This listing",
    "implicit_default_bindings": "Every queue is bound to the default exchange",
    "message_containers": "A message keeps the format that it was published in",
    "quorum_queue": "The queue type quorum",
    "rabbitmq_4.0.0": "The API of RabbitMQ 4.0",
    "rabbitmq_4.1.0": "The API of RabbitMQ 4.1",
    "rabbitmq_4.2.0": "The API of RabbitMQ 4.2",
    "stream_filtering": "Filter values in streams",
    "stream_queue": "The queue type stream",
    "stream_single_active_consumer": "One active consumer of a stream for each name",
    "user_limits": "Limits on a user's connections and channels",
    "virtual_host_metadata": "The description and tags of a virtual host",
}
_KEPT: Final = ("amqp_address_v1", "global_qos", "queue_master_locator", "transient_nonexcl_queues")
_ORIGIN: Final = {"doc_url": "", "provided_by": "parleymq"}
_ALWAYS_ON: Final = {
    "state": "enabled",
    "stability": "required",
    "require_level": "hard",
    "experiment_level": "supported",
    "callbacks": [],
}
_PERMITTED: Final = {
    "desc": "RabbitMQ deprecates this, and ParleyMQ does not",
    "state": "permitted",
    "deprecation_phase": "permitted_by_default",
}

TABLE.answers(
    "GET",
    "/feature-flags",
    value=[{"name": name, "desc": text} | _ALWAYS_ON | _ORIGIN for name, text in _FLAGS.items()],
)
TABLE.answers(
    "GET", "/deprecated-features", value=[{"name": name} | _PERMITTED | _ORIGIN for name in _KEPT]
)
TABLE.answers("GET", "/deprecated-features/used", "/extensions", value=[])
# There are no replicas of single queues to move, and no statistics are stored.
TABLE.answers("POST", "/rebalance/queues", tag=ADMINISTRATOR)
TABLE.answers("DELETE", "/reset", "/reset/{node}", tag=ADMINISTRATOR)


@TABLE.route("PUT", "/feature-flags/{name}/enable")
async def _enable(request: ApiRequest) -> None:
    request.call.require_tag("enable a feature flag")
    if request["name"] not in _FLAGS:
        raise Unsupported(f"there is no feature flag {request['name']!r}")
