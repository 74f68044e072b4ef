"""A shovel's position in a stream of another broker, which keeps none for AMQP consumers."""

import collections
import copy
from typing import Any, Final

from parleymq.stacks.model import stream_options
from parleymq.stacks.model.errors import NotFound, ParleyError, PreconditionFailed
from parleymq.stacks.model.formats.conversion import describe
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.remote import Terminus
from parleymq.stacks.model.stream_options import OFFSET_HEADER

from .definition import Definition, Location


class StreamPosition:
    """A consumer is not told what it reads, so an offset in the first message marks a stream."""

    def __init__(self, definition: Definition, source: Location) -> None:
        arguments = definition.consumer_arguments
        self._is_declared: Final = not arguments.keys().isdisjoint(stream_options.ARGUMENTS)
        self._may_be_stream = bool(definition.source_queue)
        self._identity: Final = [source.uri(""), definition.source_queue, repr(arguments)]
        self._unconfirmed: collections.OrderedDict[int, int] = collections.OrderedDict()
        """The offset of each delivery tag, oldest first."""
        self._next: int | None = None
        self._has_delivered = False

    def to_saved(self) -> list[Any] | None:
        return None if self._next is None else [self._identity, self._offset()]

    def restore(self, saved: list[Any] | None) -> None:
        """A shovel whose source or arguments were changed starts where its arguments say."""
        if saved is not None and saved[0] == self._identity and self._may_be_stream:
            self._next = saved[1]

    def resumed(self, terminus: Terminus) -> Terminus:
        """Return what a new consumer is to consume from."""
        self._next, self._has_delivered = self._offset(), False
        self._unconfirmed.clear()
        if self._next is not None:
            terminus = copy.copy(terminus)
            terminus.consumer_arguments = terminus.consumer_arguments | {OFFSET_HEADER: self._next}
        return terminus

    def awaits_confirms(self) -> bool:
        """Return whether a new consumer would get messages again that are on their way."""
        return bool(self._unconfirmed)

    def delivered(self, tag: int, message: Message) -> None:
        if not self._may_be_stream:
            return
        self._has_delivered = True
        offset = _offset_of(message)
        if offset is not None:
            self._unconfirmed[tag], self._next = offset, offset + 1
        elif self._next is None and not self._is_declared:
            self._may_be_stream = False

    def confirmed(self, tag: int) -> None:
        self._unconfirmed.pop(tag, None)

    def failed(self, error: ParleyError) -> None:
        if self._next is None:
            return
        if isinstance(error, NotFound):
            # A stream that is made again begins at offset 0.
            self._next = 0
        elif isinstance(error, PreconditionFailed) and not (
            self._is_declared or self._has_delivered
        ):
            # It is another kind of queue, with messages that have been in a stream.
            self._next, self._may_be_stream = None, False

    def _offset(self) -> int | None:
        return next(iter(self._unconfirmed.values()), self._next)


def _offset_of(message: Message) -> int | None:
    try:
        offset = (describe(message).properties or {}).get(OFFSET_HEADER)
    except ParleyError:
        return None
    return int(offset) if isinstance(offset, int) and 0 <= offset < 2**62 else None
