"""Carries out each method that a client sends on a channel, and builds its reply."""

import functools
import secrets
from collections.abc import Callable
from typing import Any, Final

import attrs

from parleymq.stacks.kit.transaction import Transaction
from parleymq.stacks.model import stream_options
from parleymq.stacks.model.errors import (
    NotFound,
    ParleyError,
    PreconditionFailed,
    ResourceLocked,
)
from parleymq.stacks.model.message import AMQP091
from parleymq.stacks.model.ports.commands import (
    Bind,
    Consume,
    DeclareExchange,
    DeclareQueue,
    QueueStatus,
)
from parleymq.stacks.model.ports.consuming import FAILED, NACKED
from parleymq.stacks.model.replies import DIRECT_REPLY_TO
from parleymq.stacks.model.stream_options import StreamOptions

from .channel import Channel
from .delivering import ChannelConsumer
from .errors import COMMAND_INVALID, NOT_ALLOWED, NOT_IMPLEMENTED, AmqpError, ends_only_channel

Fields = dict[str, Any]
Handler = Callable[[Channel, Fields], Fields | None]
"""A handler returns the fields of the `-ok` reply, or None if no reply is to be sent for it."""

_MAX_CONSUMERS: Final = 65535


def handle(channel: Channel, name: str, fields: Fields) -> None:
    if name not in _HANDLERS:
        raise AmqpError(COMMAND_INVALID, f"unexpected method {name}")
    reply = _HANDLERS[name](channel, fields)
    if reply is not None and not fields.get("no_wait"):
        changes_disk = name.startswith(("queue.", "exchange."))
        channel.in_order(functools.partial(channel.send, f"{name}-ok", reply), changes_disk)


def _queue_name(channel: Channel, fields: Fields) -> str:
    """An empty name stands for the queue that this channel declared last."""
    if not fields["queue"] and not channel.last_queue:
        raise NotFound("no previously declared queue")
    return _without_newlines(fields["queue"]) or channel.last_queue


def _without_newlines(name: str) -> str:
    return name.replace("\r", "").replace("\n", "")


def _flow(channel: Channel, fields: Fields) -> Fields:
    if not fields["active"]:
        raise AmqpError(NOT_IMPLEMENTED, "active=false")
    return fields


def _declare_exchange(channel: Channel, fields: Fields) -> Fields:
    name = _without_newlines(fields["exchange"])
    if fields["passive"]:
        channel.client.inspect_exchange(name)
    else:
        given = {key: fields[key] for key in ("type", "durable", "auto_delete", "internal")}
        channel.client.declare_exchange(
            DeclareExchange(name=name, arguments=fields["arguments"], **given)
        )
    return {}


def _delete_exchange(channel: Channel, fields: Fields) -> Fields:
    channel.client.delete_exchange(_without_newlines(fields["exchange"]), fields["if_unused"])
    return {}


def _binding(channel: Channel, fields: Fields) -> Bind:
    key, arguments = fields["key"], fields["arguments"]
    if "queue" in fields:
        queue = _queue_name(channel, fields)
        key = key if key or fields["queue"] else queue
        return Bind(
            source=_without_newlines(fields["exchange"]),
            destination=queue,
            key=key,
            arguments=arguments,
        )
    source, destination = (
        _without_newlines(fields["source"]),
        _without_newlines(fields["destination"]),
    )
    return Bind(
        source=source, destination=destination, to_exchange=True, key=key, arguments=arguments
    )


def _bind(channel: Channel, fields: Fields) -> Fields:
    channel.client.bind(_binding(channel, fields))
    return {}


def _unbind(channel: Channel, fields: Fields) -> Fields:
    channel.client.unbind(_binding(channel, fields))
    return {}


def _declare_queue(channel: Channel, fields: Fields) -> Fields:
    if fields["queue"].startswith(DIRECT_REPLY_TO):
        status = _inspect_reply_queue(channel, fields["queue"])
    elif fields["passive"]:
        status = channel.client.inspect_queue(_queue_name(channel, fields))
    else:
        given = {key: fields[key] for key in ("durable", "exclusive", "auto_delete", "arguments")}
        status = channel.client.declare_queue(
            DeclareQueue(name=_without_newlines(fields["queue"]), **given)
        )
    channel.last_queue = status.name
    return {"queue": status.name, "messages": status.messages, "consumers": status.consumers}


def _inspect_reply_queue(channel: Channel, name: str) -> QueueStatus:
    """Answer the declare by which an RPC server asks whether the requester is still there."""
    try:
        if name != DIRECT_REPLY_TO:
            channel.client.inspect_queue(name)
    except ResourceLocked:
        pass
    return QueueStatus(name, 0, 1)


def _purge_queue(channel: Channel, fields: Fields) -> Fields:
    name = _name_unless_stream(channel, fields, "queue.purge")
    return {"messages": channel.client.purge_queue(name)}


def _delete_queue(channel: Channel, fields: Fields) -> Fields:
    name = _queue_name(channel, fields)
    return {"messages": channel.client.delete_queue(name, fields["if_unused"], fields["if_empty"])}


def _qos(channel: Channel, fields: Fields) -> Fields:
    if fields["prefetch_size"]:
        raise AmqpError(NOT_IMPLEMENTED, f"prefetch_size!=0 ({fields['prefetch_size']})")
    channel.delivering.set_prefetch(fields["prefetch_count"], fields["global"])
    return {}


def _consume(channel: Channel, fields: Fields) -> None:
    delivering, arguments = channel.delivering, fields["arguments"]
    tag = fields["consumer_tag"] or f"amq.ctag-{secrets.token_urlsafe(16)}"
    if tag in delivering.consumers:
        raise AmqpError(NOT_ALLOWED, f"attempt to reuse consumer tag {tag!r}")
    if len(delivering.consumers) >= _MAX_CONSUMERS:
        raise AmqpError(NOT_ALLOWED, f"a channel is limited to {_MAX_CONSUMERS} consumers")
    timeout_ms = _whole_number(arguments, "x-consumer-timeout")
    if timeout_ms is not None and timeout_ms < 0:
        raise PreconditionFailed("invalid arg 'x-consumer-timeout': expected 0 or more")
    queue = _queue_name(channel, fields)
    options = Consume(
        name=tag,
        channel=channel.number,
        acknowledged=not fields["no_ack"],
        prefetch=delivering.consumer_prefetch,
        exclusive=fields["exclusive"],
        priority=_whole_number(arguments, "x-priority") or 0,
        timeout_ms=timeout_ms,
        stream=_stream_options(channel, queue, fields),
        format=AMQP091,
    )
    consumer = ChannelConsumer(delivering, tag)
    if queue == DIRECT_REPLY_TO:
        queue = _open_reply_queue(channel, consumer, options)
    consumer.subscription = channel.client.subscribe(queue, consumer, options)
    delivering.consumers[tag] = consumer

    def start() -> None:
        if not fields["no_wait"]:
            channel.send("basic.consume-ok", {"consumer_tag": tag})
        consumer.start()

    channel.in_order(start, False)


def _is_stream(channel: Channel, name: str) -> bool:
    """A client that may not read the stream is refused for that first."""
    if is_stream := channel.client.is_stream(name):
        channel.client.stream_status(name)
    return is_stream


def _label(channel: Channel, name: str) -> str:
    return f"queue '{name}' in vhost '{channel.client.vhost}'"


def _stream_options(channel: Channel, queue: str, fields: Fields) -> StreamOptions | None:
    """The checks, and their order, are RabbitMQ's."""
    arguments, delivering, label = fields["arguments"], channel.delivering, _label(channel, queue)
    if not _is_stream(channel, queue):
        for name in stream_options.ARGUMENTS:
            if name in arguments:
                channel.client.inspect_queue(queue)
                raise PreconditionFailed(f"invalid arg '{name}' for {label}: it is not a stream")
        return None
    options = stream_options.from_arguments(arguments, label)
    if "x-priority" in arguments:
        raise PreconditionFailed(f"invalid arg 'x-priority' for {label} of queue type stream")
    if not delivering.consumer_prefetch:
        raise PreconditionFailed(f"consumer prefetch count is not set for stream {label}")
    if fields["no_ack"]:
        problem = f"automatic acknowledgement not supported by stream {label}"
        raise AmqpError(NOT_IMPLEMENTED, problem)
    return attrs.evolve(options, redelivers=False)


def _name_unless_stream(channel: Channel, fields: Fields, method: str) -> str:
    if _is_stream(channel, name := _queue_name(channel, fields)):
        problem = f"{method} not supported by stream queues {_label(channel, name)}"
        raise AmqpError(NOT_IMPLEMENTED, problem)
    return name


def _whole_number(arguments: Fields, name: str) -> int | None:
    if name in arguments and type(arguments[name]) is not int:
        raise PreconditionFailed(f"invalid arg {name!r}: expected a whole number")
    return arguments.get(name)


def _open_reply_queue(channel: Channel, consumer: ChannelConsumer, options: Consume) -> str:
    if options.acknowledged:
        raise PreconditionFailed("reply consumer cannot acknowledge")
    if any(other.on_end is not None for other in channel.delivering.consumers.values()):
        raise PreconditionFailed("reply consumer already set")
    queue = channel.client.temporary_queue(f"{DIRECT_REPLY_TO}.")
    channel.publishing.set_reply_queue(queue)

    def end() -> None:
        channel.publishing.set_reply_queue("")
        channel.client.delete_queue(queue)

    consumer.on_end = end
    return queue


def _cancel(channel: Channel, fields: Fields) -> Fields:
    if consumer := channel.delivering.consumers.get(fields["consumer_tag"]):
        consumer.cancel()
    return fields


def _get(channel: Channel, fields: Fields) -> None:
    channel.get(_name_unless_stream(channel, fields, "basic.get"), fields["no_ack"])


def _reject(channel: Channel, fields: Fields) -> None:
    channel.delivering.reject(fields["tag"], False, fields["requeue"], FAILED)


def _nack(channel: Channel, fields: Fields) -> None:
    channel.delivering.reject(fields["tag"], fields["multiple"], fields["requeue"], NACKED)


def _recover(channel: Channel, fields: Fields) -> Fields:
    if not fields["requeue"]:
        raise AmqpError(NOT_IMPLEMENTED, "requeue=false")
    channel.delivering.recover()
    return {}


def _recover_async(channel: Channel, fields: Fields) -> None:
    _recover(channel, fields)


def _select_confirms(channel: Channel, fields: Fields) -> Fields:
    if channel.publishing.transaction is not None:
        raise PreconditionFailed("cannot switch from tx to confirm mode")
    channel.publishing.confirming = True
    return {}


def _select_transactions(channel: Channel, fields: Fields) -> Fields:
    if channel.publishing.confirming:
        raise PreconditionFailed("cannot switch from confirm to tx mode")
    if channel.publishing.transaction is None:
        transaction = Transaction(channel.client)
        channel.publishing.transaction = transaction
        channel.delivering.join(transaction)
    return {}


def _transaction(channel: Channel) -> Transaction:
    if channel.publishing.transaction is None:
        raise PreconditionFailed("channel is not transactional")
    return channel.publishing.transaction


def _commit(channel: Channel, fields: Fields) -> None:
    channel.publishing.commit(_transaction(channel), functools.partial(_committed, channel))


def _committed(channel: Channel, error: ParleyError | None) -> None:
    if error is None:
        channel.delivering.committed()
        channel.client.sync_settlements()
        channel.in_order(functools.partial(channel.send, "tx.commit-ok", {}), True)
    elif ends_only_channel(error):
        channel.fail(error)
    else:
        channel.endpoint.fail(error)


def _roll_back(channel: Channel, fields: Fields) -> Fields:
    _transaction(channel)
    channel.delivering.roll_back()
    return {}


_HANDLERS: Final[dict[str, Handler]] = {
    "channel.flow": _flow,
    "access.request": lambda channel, fields: {"ticket": 1},
    "exchange.declare": _declare_exchange,
    "exchange.delete": _delete_exchange,
    "exchange.bind": _bind,
    "exchange.unbind": _unbind,
    "queue.declare": _declare_queue,
    "queue.bind": _bind,
    "queue.unbind": _unbind,
    "queue.purge": _purge_queue,
    "queue.delete": _delete_queue,
    "basic.qos": _qos,
    "basic.consume": _consume,
    "basic.cancel": _cancel,
    "basic.cancel-ok": lambda channel, fields: None,
    "basic.get": _get,
    "basic.reject": _reject,
    "basic.nack": _nack,
    "basic.recover": _recover,
    "basic.recover-async": _recover_async,
    "confirm.select": _select_confirms,
    "tx.select": _select_transactions,
    "tx.commit": _commit,
    "tx.rollback": _roll_back,
}
