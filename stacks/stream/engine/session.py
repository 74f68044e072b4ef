"""An open connection's publishers and subscriptions, and its answer to each command."""

from typing import Any, Final

from parleymq.stacks.model.errors import ParleyError, PreconditionFailed, ProtocolError
from parleymq.stacks.model.ports.streams import (
    MAX_REFERENCE_CHARACTERS,
    NEXT,
    UNFILTERED,
    ReadStream,
)

from .codes import Code, Refusal, code_of
from .commands import BY_NAME, version_ranges
from .delivering import Subscription
from .peer import Peer
from .ports import StreamService
from .publishing import Publisher
from .resolving import OffsetSearch
from .single_active import ConsumerUpdates, SingleActiveConsumer

_Fields = dict[str, Any]
_Start = tuple[int, int]

_LINK_BYTES: Final = 1500
_FILTER_VALUE_BYTES: Final = 100
_NO_LEADER: Final = 0xFFFF


class Session:
    """The method `on_NAME` handles a command. What it returns goes into the response."""

    def __init__(self, peer: Peer, service: StreamService, max_message_bytes: int) -> None:
        self.publishers: dict[int, Publisher] = {}
        self._subscriptions: dict[int, Subscription] = {}
        self._members: dict[int, SingleActiveConsumer] = {}
        self._peer = peer
        self._client = peer.client
        self._service = service
        self._max_message_bytes = max_message_bytes
        self._updates = ConsumerUpdates(peer)
        self._filter_bytes = 0

    def handle(self, name: str, fields: _Fields) -> None:
        handler = getattr(self, f"on_{name}", None)
        if handler is None:
            raise ProtocolError(f"unexpected frame {name}")
        try:
            answer = handler(**fields)
        except ParleyError as error:
            answer = {"code": self._peer.refusal(name, error)}
        if answer is not None and "correlation" in fields:
            self._answer(name, fields["correlation"], answer)

    def drained(self) -> None:
        for each in sorted(self._subscriptions.values(), key=lambda each: each.last_delivery):
            each.readable()

    def renewed(self) -> None:
        """The router has ended the subscriptions that the new secret does not allow."""
        for number in list(self.publishers):
            if number in self.publishers:
                self.publishers[number].check_rights()

    def state_bytes(self) -> int:
        return (len(self.publishers) + len(self._subscriptions)) * _LINK_BYTES + self._filter_bytes

    def close(self) -> None:
        while self.publishers:
            self.publishers.popitem()[1].close()
        for number in list(self._subscriptions):
            self._unsubscribe(number)

    # Publishers.

    def on_declare_publisher(
        self, correlation: int, publisher: int, reference: str, stream: str
    ) -> _Fields:
        others = self.publishers.values()
        if publisher in self.publishers:
            raise PreconditionFailed(f"the publisher id {publisher} is in use")
        if reference and any((o.stream, o.reference) == (stream, reference) for o in others):
            raise PreconditionFailed(f"this connection has a publisher {reference!r} already")
        self.publishers[publisher] = Publisher(
            self._peer, publisher, stream, reference, self._max_message_bytes, self._unavailable
        )
        return {}

    def on_delete_publisher(self, correlation: int, publisher: int) -> _Fields:
        if publisher not in self.publishers:
            return {"code": Code.PUBLISHER_DOES_NOT_EXIST}
        self.publishers.pop(publisher).close()
        return {}

    def on_query_publisher_sequence(self, correlation: int, reference: str, stream: str) -> _Fields:
        return {"sequence": max(0, self._client.publisher_sequence(stream, reference))}

    # Subscriptions.

    def on_subscribe(
        self,
        correlation: int,
        subscription: int,
        stream: str,
        start: _Start,
        credit: int,
        properties: dict[str, str],
    ) -> None:
        if subscription in self._subscriptions:
            raise Refusal(Code.SUBSCRIPTION_ID_ALREADY_EXISTS, f"the id {subscription} is in use")
        options = _read_options(start, properties)
        added = Subscription(self._peer, subscription, stream, options, self._unavailable)
        added.credit, group = credit, None
        if properties.get("single-active-consumer") == "true":
            try:
                super_stream = properties.get("super-stream", "")
                group = self._service.group(self._client, stream, options.name, super_stream)
            except ParleyError:
                added.close()
                raise
        self._subscriptions[subscription] = added
        self._filter_bytes += _filter_bytes(options)
        self._answer("subscribe", correlation, {})
        if group is None:
            self._peer.then(added.start)
        else:
            member = self._members[subscription] = SingleActiveConsumer(added, group, self._updates)
            group.join(member)

    def on_credit(self, subscription: int, credit: int) -> None:
        found, member = self._subscriptions.get(subscription), self._members.get(subscription)
        if found is not None:
            found.credit += credit
            found.readable()
        if found is None or (member is not None and not member.is_active):
            code = Code.PRECONDITION_FAILED if found else Code.SUBSCRIPTION_ID_DOES_NOT_EXIST
            self._peer.send("credit_response", {"code": code, "subscription": subscription})

    def on_unsubscribe(self, correlation: int, subscription: int) -> _Fields:
        if subscription not in self._subscriptions:
            return {"code": Code.SUBSCRIPTION_ID_DOES_NOT_EXIST}
        self._unsubscribe(subscription)
        return {}

    def on_consumer_update_response(self, correlation: int, code: int, start: _Start) -> None:
        self._updates.answer(correlation, *start)

    # Offsets.

    def on_store_offset(self, reference: str, stream: str, offset: int) -> None:
        self._client.store_offset(stream, reference, offset)

    def on_query_offset(self, correlation: int, reference: str, stream: str) -> _Fields:
        offset = self._client.stored_offset(stream, reference)
        return {"code": Code.NO_OFFSET} if offset is None else {"offset": offset}

    def on_resolve_offset_spec(
        self, correlation: int, stream: str, start: _Start, properties: dict[str, str]
    ) -> None:
        OffsetSearch(self._peer, correlation, stream, _read_options(start, {}))

    def on_stream_stats(self, correlation: int, stream: str) -> _Fields:
        status = self._client.stream_status(stream)
        stats = {
            "first_chunk_id": status.first,
            "last_chunk_id": status.last_chunk,
            "committed_chunk_id": status.last_chunk,
            "committed_offset": status.last,
        }
        return {"stats": stats.items()}

    # Streams and super streams.

    def on_create(self, correlation: int, stream: str, arguments: dict[str, str]) -> _Fields:
        return _created(self._service.create_stream(self._client, stream, arguments))

    def on_delete(self, correlation: int, stream: str) -> _Fields:
        self._service.delete_stream(self._client, stream)
        return {}

    def on_create_super_stream(
        self,
        correlation: int,
        name: str,
        partitions: list[str],
        binding_keys: list[str],
        arguments: dict[str, str],
    ) -> _Fields:
        create = self._service.create_super_stream
        return _created(create(self._client, name, partitions, binding_keys, arguments))

    def on_delete_super_stream(self, correlation: int, name: str) -> _Fields:
        self._service.delete_super_stream(self._client, name)
        return {}

    def on_partitions(self, correlation: int, super_stream: str) -> _Fields:
        return {"streams": self._service.partitions(self._client, super_stream)}

    def on_route(self, correlation: int, key: str, super_stream: str) -> _Fields:
        return {"streams": self._service.route(self._client, super_stream, key)}

    def on_metadata(self, correlation: int, streams: list[str]) -> _Fields:
        """This router is the leader of every stream, and no client is sent to a replica."""
        codes = {stream: self._code_of_stream(stream) for stream in streams}
        address = self._service.advertised_address(self._peer.wire)
        return {
            "brokers": [(0, *address)] if Code.OK in codes.values() else [],
            "streams": [
                (stream, code, 0 if code is Code.OK else _NO_LEADER, ())
                for stream, code in codes.items()
            ],
        }

    def on_exchange_command_versions(
        self, correlation: int, commands: list[tuple[int, int, int]]
    ) -> _Fields:
        for key, _, highest in commands:
            if key == BY_NAME["deliver", 1].key:
                self._peer.deliver_version = 2 if highest > 1 else 1
        return {"commands": version_ranges()}

    def _answer(self, name: str, correlation: int, fields: _Fields) -> None:
        self._peer.send(f"{name}_response", {"correlation": correlation, "code": Code.OK} | fields)

    def _code_of_stream(self, stream: str) -> Code:
        try:
            self._service.locate(self._client, stream)
        except ParleyError as error:
            return code_of(error)
        return Code.OK

    def _unsubscribe(self, number: int) -> None:
        subscription = self._subscriptions.pop(number)
        subscription.close()
        self._filter_bytes -= _filter_bytes(subscription.options)
        if member := self._members.pop(number, None):
            member.leave()

    def _unavailable(self, stream: str, error: ParleyError) -> None:
        """The protocol can only say that a whole stream is unavailable to the connection."""
        publishers = [n for n, each in self.publishers.items() if each.stream == stream]
        subscriptions = [n for n, each in self._subscriptions.items() if each.stream == stream]
        for number in publishers:
            self.publishers.pop(number).close()
        for number in subscriptions:
            self._unsubscribe(number)
        if publishers or subscriptions:
            self._peer.refusal(f"the further use of stream {stream!r}", error)
            fields = {"code": Code.STREAM_NOT_AVAILABLE, "stream": stream}
            self._peer.send("metadata_update", fields)


def _read_options(start: _Start, properties: dict[str, str]) -> ReadStream:
    name = properties.get("name", "")
    if len(name) > MAX_REFERENCE_CHARACTERS:
        raise PreconditionFailed(f"a name has at most {MAX_REFERENCE_CHARACTERS} characters")
    options = ReadStream(start[0] or NEXT, start[1], name)
    values = [value.encode() for key, value in properties.items() if key.startswith("filter.")]
    if values and properties.get("match-unfiltered") == "true":
        values.append(UNFILTERED)
    options.filter_values = values
    return options


def _filter_bytes(options: ReadStream) -> int:
    return sum(_FILTER_VALUE_BYTES + len(value) for value in options.filter_values)


def _created(is_new: bool) -> _Fields:
    return {"code": Code.OK if is_new else Code.STREAM_ALREADY_EXISTS}
