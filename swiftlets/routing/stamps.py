# parleymq: compiled
"""What routing adds to a message's envelope on its way, and takes off again at the far end.

The fields are in `Message.extra`, beside any that this release does not know and passes on.
"""

from __future__ import annotations

from typing import Any, Final

from parleymq.stacks.model.values import pack_value, unpack_value
from parleymq.swiftlets.queues.bcc_keys import string_keys
from parleymq.swiftlets.queues.enqueue.further_keys import FURTHER_KEYS

# What the sender's permissions allow at the far end.
MAY_REPLY: Final = 0
"""The sender may write only to a temporary queue, as anyone may who knows its name."""
MAY_WRITE: Final = 1
MAY_CREATE: Final = 2
MOVED: Final = 3
"""An administrator moved the message, so nothing may be dropped. 0.1.0 reads it as MAY_CREATE."""
MOVED_FROM_DISK: Final = 4
"""This is MOVED, from a queue that had stored the message. So only a durable one may take it."""

_HOPS: Final = "routing.hops"
_ACCESS: Final = "routing.access"
_RESENT: Final = "routing.resent"
_BY_ANY_WAY: Final = "by any way"
"""A value of `_RESENT`. Older routers would show a new field to consumers."""


class Stamp:
    """The routing fields of one `Message.extra`. Consecutive messages nearly always share them."""

    def __init__(self, extra: bytes) -> None:
        self.extra = extra
        self._others: dict[Any, Any] = unpack_value(extra) if extra else {}
        hops, access = self._others.pop(_HOPS, 0), self._others.pop(_ACCESS, MAY_WRITE)
        self.hops: int = hops if type(hops) is int else 0
        self.access: int = access if type(access) is int else MAY_REPLY
        resent = self._others.pop(_RESENT, False)
        self.resent = resent is True
        """Whether the sender of this hop may have sent the message before, with the same id."""
        self.may_repeat = resent == _BY_ANY_WAY
        """Whether it may have been sent before with another id, which no router can detect."""
        bare = dict(self._others)
        self.keys = string_keys(bare.pop(FURTHER_KEYS, None))
        """A publication's CC and BCC keys."""
        self.bare = pack_value(bare) if bare else b""
        """The `extra` for the last router's queues, without routing's fields."""
        self.onward = self.written(self.hops + 1, self.access)
        """The `extra` for the next hop."""

    def as_resent(self) -> bytes:
        return self.extra if self.may_repeat else self._with_resent(True)

    def as_repeat(self) -> bytes:
        return self._with_resent(_BY_ANY_WAY)

    def _with_resent(self, value: object) -> bytes:
        return pack_value(self._others | {_HOPS: self.hops, _ACCESS: self.access, _RESENT: value})

    def written(self, hops: int, access: int) -> bytes:
        return pack_value(self._others | {_HOPS: hops, _ACCESS: access})
