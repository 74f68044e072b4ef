# parleymq: compiled
"""The receiving end of a stream: takes each message once, and confirms it when it is on disk.

A stream that cannot go on is held, and what was already on its way is discarded. The link is
never paused, so confirms, routes and other streams keep moving.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Final

from mypy_extensions import mypyc_attr

from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.model.errors import ParleyError, ProtocolError
from parleymq.stacks.model.formats.conversion import describe
from parleymq.stacks.model.formats.native.format import check_properties
from parleymq.stacks.model.message import NATIVE, Message

_MESSAGES_PER_CHECK: Final = 4

ReceiveRest = Callable[[list[Any], list[Message]], None]


@mypyc_attr(allow_interpreted_subclasses=True)
class Sink:
    """The place where an incoming stream's messages go."""

    def __init__(self, last_id: int) -> None:
        self.last_id = last_id
        """The id of the last persistent message that was taken in this epoch."""

    def take(self, message: Message) -> bool:
        """Take a message, or leave it unchanged and return False if it has to wait."""
        raise NotImplementedError

    def give_up(self, message: Message, problem: str) -> None:
        """Keep a message that cannot go on as a dead letter."""
        raise NotImplementedError

    def obstacle(self, body_bytes: int) -> str:
        """Return why a message of this size has to wait, or "" if it need not."""
        raise NotImplementedError

    def save(self, done: Callable[[], None]) -> None:
        """Put `last_id` in this turn's commit, and call back once that is on disk."""
        raise NotImplementedError


class IncomingStream:
    def __init__(self, link: FramedEndpoint, stream: int, sink: Sink) -> None:
        self.sink = sink
        self.held = False
        self._link = link
        self._stream = stream
        self._held_bytes = -1
        self._taken_id = 0
        self._must_save = False
        self._saving = 0
        self._readable_format = NATIVE
        self._readable = b""

    def receive(self, ids: list[Any], messages: list[Message], receive_rest: ReceiveRest) -> None:
        """Take a transfer. What does not fit this slice of time goes to `receive_rest` later."""
        if len(ids) != len(messages):
            raise ProtocolError("transfer must have one id for each message")
        if self.held:
            return
        sink, wire = self.sink, self._link.wire
        for index, message in enumerate(messages):
            if wire.is_out_of_time:
                wire.defer(functools.partial(receive_rest, ids[index:], messages[index:]))
                return
            if index & _MESSAGES_PER_CHECK - 1 == _MESSAGES_PER_CHECK - 1:
                wire.check_time()
            if type(ids[index]) is not int:
                raise ProtocolError("transfer.ids must be integers")
            id: int = ids[index]
            durable = message.durable
            if id > sink.last_id:
                if self._admits(message) and not sink.take(message):
                    self._hold(id, len(message.body))
                    return
                if durable:
                    sink.last_id = id
            # Even a duplicate waits for the disk, since its first copy may still be on the way.
            self._must_save = self._must_save or durable
            self._taken_id = id

    def settle(self) -> None:
        """Confirm what was received, after a sync if it needs one.

        This must be called in the turn that received, so that the last id commits with its
        messages.
        """
        id, self._taken_id = self._taken_id, 0
        if not id:
            return
        if self._must_save or self._saving:
            self._must_save = False
            self._saving += 1
            self.sink.save(functools.partial(self._saved, id))
        else:
            self._confirm(id)

    def retry(self) -> None:
        """Ask the sender to resume a held stream, if its obstacle is gone."""
        if self._held_bytes >= 0 and not self.sink.obstacle(self._held_bytes):
            self._held_bytes = -1
            self._link.send("resume", {"stream": self._stream})

    def _admits(self, message: Message) -> bool:
        """Return whether a message's properties can be read, and dead-letter it if not.

        Unreadable properties would stop each consumer, so they are moved into the body.
        """
        if message.properties != self._readable or message.format != self._readable_format:
            try:
                _check_readable(message)
            except ParleyError as error:
                message.body = message.properties + message.body
                message.format, message.properties = NATIVE, b""
                self.sink.give_up(message, f"its properties cannot be read: {error}")
                return False
            self._readable_format, self._readable = message.format, message.properties
        return True

    def _hold(self, id: int, body_bytes: int) -> None:
        self.held, self._held_bytes = True, body_bytes
        reason = self.sink.obstacle(body_bytes) or "it is busy"
        self._link.send("hold", {"stream": self._stream, "id": id, "reason": reason})

    def _saved(self, id: int) -> None:
        self._saving -= 1
        self._confirm(id)

    def _confirm(self, id: int) -> None:
        self._link.send("confirm", {"stream": self._stream, "id": id})


def _check_readable(message: Message) -> None:
    if message.format == NATIVE:
        check_properties(message.properties)
    else:
        describe(message)
