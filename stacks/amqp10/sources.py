"""What a client's receiving link reads: a queue, a view of one, a stream or a topic.

Subscriptions are named as the AMQP JMS Mapping has it: after the link, up to any `|`, and within
the client's container unless the source has the capability `global`.
"""

from typing import Any, Final

import attrs

from parleymq.stacks.model.destination import TOPIC_EXCHANGE, Destination
from parleymq.stacks.model.errors import ParleyError, PreconditionFailed, Unsupported
from parleymq.stacks.model.formats.amqp10.values import Described, Symbol
from parleymq.stacks.model.message import AMQP10
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.commands import Bind, Consume
from parleymq.stacks.model.ports.consuming import Consumer, Subscription
from parleymq.stacks.model.stream_options import StreamOptions

from .addresses import ExchangeKey, ExistingQueue, Node, parse_address
from .filters import NO_LOCAL, SELECTOR, check_filters, filters_of, selector_text
from .links import SEND_SETTLED
from .outcomes import is_outcome
from .performatives import Composite, make
from .stream_filters import options_of, stream_filters_of

_PRIORITIES: Final = ("rabbitmq:priority", "priority")
_HONOURED: Final = (
    "queue",
    "topic",
    "temporary-queue",
    "temporary-topic",
    "shared",
    "global",
    "rabbitmq:volatile-queue",
)


@attrs.frozen
class ResolvedSource:
    """A source, resolved to a node and the options of its consumer."""

    node: Node
    options: Consume
    source: Composite
    """The source that the router answers with, which holds only what it honours (2.6.3)."""


def resolve(
    client: Client, attach: Composite, source: Composite, container: str, channel: int
) -> ResolvedSource:
    if source["address"] is None:
        raise PreconditionFailed("the source has no address")
    capabilities = source["capabilities"]
    node = parse_address(source["address"], capabilities)
    if isinstance(node, ExchangeKey) and node.exchange == TOPIC_EXCHANGE and node.key is not None:
        node = Destination(node.key, topic=True)
    is_topic = isinstance(node, Destination) and node.topic
    check_filters(source)
    _check_honoured(source, node)
    selectors = filters_of(source, SELECTOR)
    of_streams = stream_filters_of(source)
    no_local = filters_of(source, NO_LOCAL) if is_topic else {}
    shared = is_topic and "shared" in capabilities
    name = _subscription_name(attach["name"], container, shared, "global" in capabilities)
    options = Consume(
        name=attach["name"],
        channel=channel,
        acknowledged=attach["snd_settle_mode"] != SEND_SETTLED,
        priority=_priority(attach["properties"] or {}),
        selector=selector_text(list(selectors.values())),
        browse=source["distribution_mode"] == "copy" and _is_queue(node),
        # Idle timeouts find a dead client, and a live one may hold a message for long.
        timeout_ms=0,
        stream=_stream_options(client, node, of_streams),
        format=AMQP10,
        durable_name=name if is_topic and _is_durable(source) else "",
        shared_name=name if shared else "",
        no_local=bool(no_local),
    )
    honoured = [capability for capability in capabilities if capability in _HONOURED]
    answer = source.replace(
        distribution_mode="move" if _is_queue(node) and not options.browse else "copy",
        filter=selectors | no_local | of_streams or None,
        default_outcome=source["default_outcome"]
        if is_outcome(source["default_outcome"])
        else None,
        capabilities=honoured or (),
    )
    if not _is_queue(node) and not options.durable_name:
        answer = answer.replace(durable=0)
    return ResolvedSource(node, options, answer)


def check_ends_with_link(terminus: Composite, what: str) -> None:
    """Refuse a terminus that asks to keep messages for a node that nothing keeps."""
    if terminus["expiry_policy"] == "never" or terminus["timeout"]:
        raise Unsupported(
            f"{what} ends with its link, so it takes no timeout and no expiry-policy never"
        )


def durable_source(client: Client, attach: Composite, container: str) -> Composite:
    """Return the source of the durable subscription that a link without a source names."""
    is_global = attach["name"].partition("|")[2].startswith("global")
    name = _subscription_name(attach["name"], container, False, is_global)
    pattern, selector, shared = client.durable_subscription(name)
    scope = ["shared"] * shared + ["global"] * is_global
    return make(
        "source",
        address=str(Destination(pattern, topic=True)),
        durable=2,
        expiry_policy="never",
        distribution_mode="copy",
        filter={"jms-selector": Described(Symbol(SELECTOR[0]), selector)} if selector else None,
        capabilities=["topic", *scope],
    )


def subscribe(
    client: Client, resolved: ResolvedSource, consumer: Consumer
) -> tuple[Subscription, str]:
    """Return the subscription, and the name of any queue that was made for this link alone."""
    node, options = resolved.node, resolved.options
    if isinstance(node, Destination):
        return client.consumer(node, consumer, options), ""
    if isinstance(node, ExistingQueue):
        return client.subscribe(node.name, consumer, options), ""
    if node.key is None:
        raise PreconditionFailed("to read from an exchange, give a binding key: /exchange/X/KEY")
    queue = client.temporary_queue()
    try:
        client.bind(Bind(source=node.exchange, destination=queue, key=node.key))
        return client.subscribe(queue, consumer, options), queue
    except ParleyError:
        client.delete_queue(queue)
        raise


def _stream_options(client: Client, node: Node, filters: dict[str, Any]) -> StreamOptions | None:
    """At RabbitMQ's addresses, as in RabbitMQ, a stream's message is never delivered again."""
    if isinstance(node, ExistingQueue) and client.is_stream(node.name):
        return attrs.evolve(options_of(filters, f"stream {node.name!r}"), redelivers=False)
    return options_of(filters, "the source") if filters else None


def _check_honoured(source: Composite, node: Node) -> None:
    if source["distribution_mode"] not in (None, "move", "copy"):
        raise Unsupported(f"the distribution-mode {source['distribution_mode']!r} is unknown")
    if isinstance(node, ExchangeKey):
        check_ends_with_link(source, "the queue for an exchange's address")
        if "shared" in source["capabilities"] or filters_of(source, NO_LOCAL):
            raise Unsupported("only a topic's subscription can be shared or no-local")
    elif not _is_queue(node) and not _is_durable(source):
        check_ends_with_link(source, "a subscription that is not durable with expiry-policy never")


def _is_durable(source: Composite) -> bool:
    return bool(source["durable"]) and source["expiry_policy"] == "never"


def _is_queue(node: Node) -> bool:
    return isinstance(node, ExistingQueue) or (isinstance(node, Destination) and not node.topic)


def _subscription_name(link: str, container: str, shared: bool, is_global: bool) -> str:
    name = link.partition("|")[0] if shared or is_global else link
    return name if is_global else f"{container}|{name}"


def _priority(properties: dict[str, Any]) -> int:
    priority = next((properties[key] for key in _PRIORITIES if key in properties), 0)
    if not isinstance(priority, int):
        raise PreconditionFailed("a link's priority must be a whole number")
    return int(priority)
