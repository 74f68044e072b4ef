"""Keeps each router told of the others' subscriptions, in the version that it accepts.

Topic managers talk end to end, in datagrams, which may be lost. A router asks another for its
notices with a hello and a token. The other sends all of them and then each change, in numbered
updates, one unanswered at a time. Whatever is unanswered is sent again, and a restart of either
side, seen by its boot number, makes the asking start over.

These datagrams are maps whose unknown keys are ignored, so only the notices in them have versions.
"""

import collections
import itertools
from collections.abc import Callable, Iterable
from typing import Any, Final

import attrs

from parleymq import negotiation
from parleymq.negotiation import Hello, NegotiationError, Stack, VersionRefused
from parleymq.stacks.model.notice import EVERYTHING, Notice, notice_for
from parleymq.stacks.model.values import pack_value, unpack_value

from .datagrams import Datagram
from .editions import Edition, Telling
from .features import NOTICE_FAMILY
from .node import Node, Surroundings

RETRY_MS: Final = 500
MAX_NOTICES: Final = 200_000
"""From one router. Beyond that, it is taken to want every topic."""
_LONGEST_RETRY_MS: Final = 8000
_UPDATE_BYTES: Final = 48 * 1024
_ENDED_A_TURN: Final = 500

Listener = Callable[[str, list[Notice], list[Notice]], None]
"""Given a router, and the notices that it has added and removed."""


@attrs.define
class Hearing:
    """What is known of another router's subscriptions."""

    notices: set[Notice] = attrs.field(factory=set)
    stack: str = ""
    token: int = 0
    boot: int = 0
    number: int = 0
    """Of the last update since the asking began."""
    stale: set[Notice] = attrs.field(factory=set)
    """From before that. They end unless they are among the first full set of updates."""
    lapsed: set[Notice] = attrs.field(factory=set)
    """They end over the next turns, so that other clients are not held up."""


class NoticeExchange:
    def __init__(self, node: Node, around: Surroundings, listener: Listener) -> None:
        self.hearings: dict[str, Hearing] = {}
        self._node = node
        self._around = around
        self._listener = listener
        self._own: collections.Counter[Notice] = collections.Counter()
        self._editions: dict[Stack, Edition] = {}
        self._tellings: dict[str, Telling] = {}
        self._reachable: set[str] = set()
        self._retrying: set[str] = set()
        self._tokens = itertools.count(node.boot)
        node.datagrams.serve(NOTICE_FAMILY, self._receive)

    def count(self, notice: Notice, change: int) -> None:
        """A subscription here began (1) or ended (-1). `flush` passes that on."""
        self._own[notice] += change
        if not self._own[notice]:
            del self._own[notice]
        for edition in self._editions.values():
            edition.count(notice, change)

    def flush(self) -> None:
        for router, telling in self._tellings.items():
            self._tell(router, telling)

    def restore(self, router: str, notices: Iterable[Notice]) -> None:
        self.hearings.setdefault(router, Hearing()).notices.update(notices)

    def route_changed(self, router: str) -> None:
        if self._node.towards(router) is None:
            self._reachable.discard(router)
        elif router not in self._reachable:
            self._reachable.add(router)
            self._begin_asking(router)
            self._repeat_update(router)

    def drop(self, router: str, durable_too: bool) -> None:
        """For a router that is away. It is asked again when it is back."""
        if hearing := self.hearings.get(router):
            hearing.token = 0
            hearing.lapsed |= {each for each in hearing.notices if durable_too or not each.durable}
            self._end_lapsed(router, hearing, len(hearing.lapsed) if durable_too else _ENDED_A_TURN)
        if durable_too:
            self.hearings.pop(router, None)
            self._stop_telling(router)

    def _end_lapsed(self, router: str, hearing: Hearing, most: int = _ENDED_A_TURN) -> None:
        some = {hearing.lapsed.pop() for _ in range(min(most, len(hearing.lapsed)))}
        if ended := some & hearing.notices:
            hearing.notices -= ended
            self._listener(router, [], list(ended))
        if hearing.lapsed:
            self._around.later(0, lambda: self._end_lapsed(router, hearing))

    def _stop_telling(self, router: str) -> None:
        if telling := self._tellings.pop(router, None):
            telling.edition.tellings.remove(telling)

    def _send(self, router: str, fields: dict[str, Any]) -> None:
        if self._node.towards(router) is not None:
            payload = pack_value(fields | {"boot": self._node.boot})
            self._node.datagrams.send(router, NOTICE_FAMILY, payload)

    def _retry_later(self, router: str, delay_ms: int = RETRY_MS) -> None:
        def retry() -> None:
            self._retrying.discard(router)
            if router in self._reachable:
                asking = router in self.hearings and not self.hearings[router].number
                if asking:
                    self._ask(router)
                if self._repeat_update(router, False) or asking:
                    self._retry_later(router, min(2 * delay_ms, _LONGEST_RETRY_MS))

        if router not in self._retrying:
            self._retrying.add(router)
            self._around.later(delay_ms, retry)

    def _begin_asking(self, router: str) -> None:
        hearing = self.hearings.setdefault(router, Hearing())
        hearing.token, hearing.number = next(self._tokens), 0
        hearing.stale = set(hearing.notices)
        self._ask(router)
        self._retry_later(router)

    def _ask(self, router: str) -> None:
        hello = negotiation.offer(NOTICE_FAMILY, self._around.offered(NOTICE_FAMILY))
        token = self.hearings[router].token
        self._send(router, {"kind": "ask", "token": token, "hello": hello.encode()})

    def _tell(self, router: str, telling: Telling) -> None:
        if telling.unanswered or (telling.number and telling.is_complete()):
            return
        added, removed = telling.take(_UPDATE_BYTES)
        telling.number += 1
        telling.unanswered = {
            "kind": "update",
            "token": telling.token,
            "number": telling.number,
            "version": telling.edition.stack.version,
            "added": added,
            "removed": removed,
            "complete": telling.is_complete(),
        }
        self._repeat_update(router)

    def _repeat_update(self, router: str, retry: bool = True) -> bool:
        telling = self._tellings.get(router)
        if telling is None or telling.unanswered is None:
            return False
        self._send(router, telling.unanswered)
        if retry:
            self._retry_later(router)
        return True

    def _receive(self, datagram: Datagram) -> None:
        router = datagram.origin
        if router not in self.hearings:
            return
        try:
            fields = unpack_value(datagram.payload)
            hearing = self.hearings[router]
            if hearing.number and fields["boot"] != hearing.boot:
                self._begin_asking(router)
            if fields["kind"] == "ask":
                self._asked(router, fields)
            elif fields["kind"] == "update" and fields["token"] == hearing.token:
                self._updated(router, hearing, fields)
            elif fields["kind"] == "taken":
                self._taken(router, fields)
        except (NegotiationError, LookupError, TypeError, ValueError) as error:
            self._around.warn(f"cannot exchange subscriptions with {router!r}: {error!r}")

    def _asked(self, router: str, fields: dict[str, Any]) -> None:
        if router in self._tellings and self._tellings[router].token == fields["token"]:
            self._repeat_update(router)
            return
        read = Hello.decode(bytes(memoryview(fields["hello"])))
        if read is None:
            raise ValueError("the hello is cut short")
        answer, stack = negotiation.answer(read[0], self._around.served(NOTICE_FAMILY))
        if stack is None:
            raise VersionRefused(NOTICE_FAMILY, read[0].versions[:32], answer.served)
        if stack not in self._editions:
            self._editions[stack] = Edition(stack, self._around.converter(stack), self._own)
        self._stop_telling(router)
        self._tellings[router] = Telling(fields["token"], self._editions[stack])
        self._tell(router, self._tellings[router])
        if not self.hearings[router].number:
            # Its route to here may have come only after this router asked.
            self._ask(router)

    def _updated(self, router: str, hearing: Hearing, fields: dict[str, Any]) -> None:
        if fields["number"] == hearing.number + 1:
            offered = self._around.offered(NOTICE_FAMILY)
            stack = negotiation.choose(
                NOTICE_FAMILY, offered, negotiation.Answer(fields["version"])
            )
            decode = self._around.converter(stack).decode
            added, removed = list(map(decode, fields["added"])), set(map(decode, fields["removed"]))
            hearing.stale.difference_update(added)
            if fields["complete"]:
                hearing.lapsed |= hearing.stale
                hearing.stale = set()
            if len(hearing.notices) - len(hearing.stale) > MAX_NOTICES:
                added = [notice_for(notice.vhost, EVERYTHING, notice.durable) for notice in added]
            hearing.lapsed.difference_update(added)
            added = [notice for notice in dict.fromkeys(added) if notice not in hearing.notices]
            removed &= hearing.notices
            hearing.notices.update(added)
            hearing.notices -= removed
            hearing.number += 1
            hearing.boot, hearing.stack = fields["boot"], stack.name
            self._listener(router, added, list(removed))
            self._end_lapsed(router, hearing)
        self._send(router, {"kind": "taken", "token": hearing.token, "number": hearing.number})

    def _taken(self, router: str, fields: dict[str, Any]) -> None:
        telling = self._tellings.get(router)
        if telling and (telling.token, telling.number) == (fields["token"], fields["number"]):
            telling.unanswered = None
            self._tell(router, telling)
