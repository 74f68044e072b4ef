"""Keeps each router informed of the others' subscriptions, in the version that it accepts.

A notice describes one subscription. Routers exchange notices end to end, in datagrams, which may
be lost. A router asks another for its notices with a hello and a token. The other sends all of
them and then each change, in numbered updates, of which only one is unanswered at a time. Whatever
is unanswered is sent again. When either side restarts, which its boot number shows, the exchange
starts over.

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
from .features import NOTICE_FAMILY
from .node import Node, NodeEnvironment
from .notice_feeds import NoticeFeed, VersionedNotices

RETRY_MS: Final = 500
MAX_NOTICES: Final = 200_000
"""The most notices kept for one router. Beyond that, it is taken to want every topic."""
_LONGEST_RETRY_MS: Final = 8000
_UPDATE_BYTES: Final = 48 * 1024
_ENDED_PER_TURN: Final = 500

Listener = Callable[[str, list[Notice], list[Notice]], None]
"""A listener is given a router's name, and the notices that it has added and removed."""


@attrs.define
class RemoteNotices:
    """What is known of another router's subscriptions."""

    notices: set[Notice] = attrs.field(factory=set)
    stack: str = ""
    token: int = 0
    boot: int = 0
    number: int = 0
    """The number of the last update that came since this router asked with `token`."""
    stale: set[Notice] = attrs.field(factory=set)
    """The notices from before it asked. They end unless the first full set of updates has them."""
    lapsed: set[Notice] = attrs.field(factory=set)
    """The notices that are ended over the next turns, so that clients are not held up."""


class NoticeExchange:
    def __init__(self, node: Node, environment: NodeEnvironment, listener: Listener) -> None:
        self.remotes: dict[str, RemoteNotices] = {}
        self._node = node
        self._environment = environment
        self._listener = listener
        self._own: collections.Counter[Notice] = collections.Counter()
        self._by_version: dict[Stack, VersionedNotices] = {}
        self._feeds: dict[str, NoticeFeed] = {}
        self._reachable: set[str] = set()
        self._retrying: set[str] = set()
        self._tokens = itertools.count(node.boot)
        node.datagrams.serve(NOTICE_FAMILY, self._receive)

    def count(self, notice: Notice, change: int) -> None:
        """A subscription here began (1) or ended (-1). `flush` passes that on."""
        self._own[notice] += change
        if not self._own[notice]:
            del self._own[notice]
        for versioned in self._by_version.values():
            versioned.count(notice, change)

    def flush(self) -> None:
        for router, feed in self._feeds.items():
            self._send_update(router, feed)

    def restore(self, router: str, notices: Iterable[Notice]) -> None:
        self.remotes.setdefault(router, RemoteNotices()).notices.update(notices)

    def route_changed(self, router: str) -> None:
        if self._node.towards(router) is None:
            self._reachable.discard(router)
        elif router not in self._reachable:
            self._reachable.add(router)
            self._begin_asking(router)
            self._repeat_update(router)

    def drop(self, router: str, durable_too: bool) -> None:
        """Drop the notices of a router that is unreachable. It is asked again when it is back."""
        if remote := self.remotes.get(router):
            remote.token = 0
            remote.lapsed |= {each for each in remote.notices if durable_too or not each.durable}
            self._end_lapsed(router, remote, len(remote.lapsed) if durable_too else _ENDED_PER_TURN)
        if durable_too:
            self.remotes.pop(router, None)
            self._end_feed(router)

    def _end_lapsed(self, router: str, remote: RemoteNotices, most: int = _ENDED_PER_TURN) -> None:
        some = {remote.lapsed.pop() for _ in range(min(most, len(remote.lapsed)))}
        if ended := some & remote.notices:
            remote.notices -= ended
            self._listener(router, [], list(ended))
        if remote.lapsed:
            self._environment.later(0, lambda: self._end_lapsed(router, remote))

    def _end_feed(self, router: str) -> None:
        if feed := self._feeds.pop(router, None):
            feed.versioned.feeds.remove(feed)

    def _send(self, router: str, fields: dict[str, Any]) -> None:
        if self._node.towards(router) is not None:
            payload = pack_value(fields | {"boot": self._node.boot})
            self._node.datagrams.send(router, NOTICE_FAMILY, payload)

    def _retry_later(self, router: str, delay_ms: int = RETRY_MS) -> None:
        def retry() -> None:
            self._retrying.discard(router)
            if router in self._reachable:
                asking = router in self.remotes and not self.remotes[router].number
                if asking:
                    self._ask(router)
                if self._repeat_update(router, False) or asking:
                    self._retry_later(router, min(2 * delay_ms, _LONGEST_RETRY_MS))

        if router not in self._retrying:
            self._retrying.add(router)
            self._environment.later(delay_ms, retry)

    def _begin_asking(self, router: str) -> None:
        remote = self.remotes.setdefault(router, RemoteNotices())
        remote.token, remote.number = next(self._tokens), 0
        remote.stale = set(remote.notices)
        self._ask(router)
        self._retry_later(router)

    def _ask(self, router: str) -> None:
        hello = negotiation.offer(NOTICE_FAMILY, self._environment.offered(NOTICE_FAMILY))
        token = self.remotes[router].token
        self._send(router, {"kind": "ask", "token": token, "hello": hello.encode()})

    def _send_update(self, router: str, feed: NoticeFeed) -> None:
        if feed.unanswered or (feed.number and feed.is_complete()):
            return
        added, removed = feed.take(_UPDATE_BYTES)
        feed.number += 1
        feed.unanswered = {
            "kind": "update",
            "token": feed.token,
            "number": feed.number,
            "version": feed.versioned.stack.version,
            "added": added,
            "removed": removed,
            "complete": feed.is_complete(),
        }
        self._repeat_update(router)

    def _repeat_update(self, router: str, retry: bool = True) -> bool:
        """Send a router its unanswered update, and return whether there was one."""
        feed = self._feeds.get(router)
        if feed is None or feed.unanswered is None:
            return False
        self._send(router, feed.unanswered)
        if retry:
            self._retry_later(router)
        return True

    def _receive(self, datagram: Datagram) -> None:
        router = datagram.origin
        if router not in self.remotes:
            return
        try:
            fields = unpack_value(datagram.payload)
            remote = self.remotes[router]
            if remote.number and fields["boot"] != remote.boot:
                self._begin_asking(router)
            if fields["kind"] == "ask":
                self._asked(router, fields)
            elif fields["kind"] == "update" and fields["token"] == remote.token:
                self._updated(router, remote, fields)
            elif fields["kind"] == "taken":
                self._taken(router, fields)
        except (NegotiationError, LookupError, TypeError, ValueError) as error:
            self._environment.warn(f"cannot exchange subscriptions with {router!r}: {error!r}")

    def _asked(self, router: str, fields: dict[str, Any]) -> None:
        if router in self._feeds and self._feeds[router].token == fields["token"]:
            self._repeat_update(router)
            return
        read = Hello.decode(bytes(memoryview(fields["hello"])))
        if read is None:
            raise ValueError("the hello is cut short")
        answer, stack = negotiation.answer(read[0], self._environment.served(NOTICE_FAMILY))
        if stack is None:
            raise VersionRefused(NOTICE_FAMILY, read[0].versions[:32], answer.served)
        if stack not in self._by_version:
            self._by_version[stack] = VersionedNotices(
                stack, self._environment.converter(stack), self._own
            )
        self._end_feed(router)
        self._feeds[router] = NoticeFeed(fields["token"], self._by_version[stack])
        self._send_update(router, self._feeds[router])
        if not self.remotes[router].number:
            # The other router may have had no route back when this one first asked.
            self._ask(router)

    def _updated(self, router: str, remote: RemoteNotices, fields: dict[str, Any]) -> None:
        if fields["number"] == remote.number + 1:
            offered = self._environment.offered(NOTICE_FAMILY)
            stack = negotiation.choose(
                NOTICE_FAMILY, offered, negotiation.Answer(fields["version"])
            )
            decode = self._environment.converter(stack).decode
            added, removed = list(map(decode, fields["added"])), set(map(decode, fields["removed"]))
            remote.stale.difference_update(added)
            if fields["complete"]:
                remote.lapsed |= remote.stale
                remote.stale = set()
            if len(remote.notices) - len(remote.stale) > MAX_NOTICES:
                added = [notice_for(notice.vhost, EVERYTHING, notice.durable) for notice in added]
            remote.lapsed.difference_update(added)
            added = [notice for notice in dict.fromkeys(added) if notice not in remote.notices]
            removed &= remote.notices
            remote.notices.update(added)
            remote.notices -= removed
            remote.number += 1
            remote.boot, remote.stack = fields["boot"], stack.name
            self._environment.notices_negotiated(router, stack.name)
            self._listener(router, added, list(removed))
            self._end_lapsed(router, remote)
        self._send(router, {"kind": "taken", "token": remote.token, "number": remote.number})

    def _taken(self, router: str, fields: dict[str, Any]) -> None:
        feed = self._feeds.get(router)
        if feed and (feed.token, feed.number) == (fields["token"], fields["number"]):
            feed.unanswered = None
            self._send_update(router, feed)
