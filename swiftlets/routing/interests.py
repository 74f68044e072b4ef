"""Other routers' subscriptions, as bindings from `amq.topic` to their backlogs, and the reverse."""

import collections
import functools
import hashlib
from collections.abc import Callable
from typing import Final

import attrs

from parleymq.stacks.model.destination import TOPIC_EXCHANGE
from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.notice import Notice, notice_for
from parleymq.stacks.model.ports.commands import Bind, DeclareExchange
from parleymq.stacks.model.ports.consuming import Selector
from parleymq.stacks.smqpr.engine.node import Node, NodeEnvironment
from parleymq.stacks.smqpr.engine.notices import NoticeExchange
from parleymq.swiftlets.kernel.turn import CallbackTask
from parleymq.swiftlets.queues.exchanges.exchange import Binding
from parleymq.swiftlets.queues.exchanges.selector_index import SelectorIndex
from parleymq.swiftlets.queues.exchanges.topic import TopicExchange
from parleymq.swiftlets.queues.hosts.host import HostObserver, VirtualHost
from parleymq.swiftlets.queues.hosts.saved_definitions import restore
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet

from .backlogs import Backlogs
from .stamps import Stamp

_KIND: Final = "routing.notice"
_PARSED_AT_ONCE: Final = 16


class _Selectors:
    """The selectors of one pattern. The empty one takes everything."""

    def __init__(self, compile: Callable[[str], Selector]) -> None:
        self.uses: collections.Counter[str] = collections.Counter()
        self._compile = compile
        self._unparsed: set[str] = set()
        self._parsed: dict[str, Selector | None] = {}
        self._index: SelectorIndex[str] = SelectorIndex()

    def count(self, text: str, change: int) -> None:
        self.uses[text] += change
        if self.uses[text] and text not in self._parsed:
            self._unparsed.add(text)
        elif not self.uses[text]:
            del self.uses[text]
            self._unparsed.discard(text)
            if text in self._parsed:
                del self._parsed[text]
                self._index.remove(text)

    def select(self, message: Message) -> bool:
        """When in doubt this says yes, since the subscriber's router filters exactly."""
        if "" in self.uses:
            return True
        if self._unparsed:
            self._parse_some()
        return bool(self._unparsed) or any(
            (selector := self._parsed[text]) is None or selector.matches(message)
            for text in self._index.candidates(message)
        )

    def _parse_some(self) -> None:
        for _ in range(min(len(self._unparsed), _PARSED_AT_ONCE)):
            text = self._unparsed.pop()
            try:
                self._parsed[text] = self._compile(text)
            except ParleyError:
                # It may be in a later release's syntax.
                self._parsed[text] = None
            self._index.add(text, self._parsed[text])


class Interest(Selector):
    """One router's notices for one virtual host. If any has a selector, it filters the backlog."""

    def __init__(self, host: VirtualHost, queue: Queue, compile: Callable[[str], Selector]) -> None:
        self._host = host
        self._queue = queue
        self._compile = compile
        self._selectors: dict[str, _Selectors] = {}
        self._selective = 0
        self._keys = TopicExchange(DeclareExchange(name=queue.name))

    def add(self, notice: Notice) -> None:
        if notice.pattern not in self._selectors:
            self._selectors[notice.pattern] = _Selectors(self._compile)
            self._keys.add(Binding(self._bind(notice), None, None))
            self._host.bind(self._bind(notice), save=False)
        self._count(notice, 1)

    def remove(self, notice: Notice) -> None:
        self._count(notice, -1)
        if not self._selectors[notice.pattern].uses:
            del self._selectors[notice.pattern]
            self._keys.remove(Binding(self._bind(notice), None, None))
            self._host.unbind(self._bind(notice))

    def matches(self, message: Message) -> bool:
        further = Stamp(message.extra).keys if message.extra else ()
        for key in (message.address.key, *further):
            for binding in self._keys.match(key, message):
                if self._selectors[binding.key].select(message):
                    return True
        return False

    def _count(self, notice: Notice, change: int) -> None:
        self._selectors[notice.pattern].count(notice.selector, change)
        self._selective += change if notice.selector else 0
        self._queue.set_filter(self if self._selective else None)

    def _bind(self, notice: Notice) -> Bind:
        return Bind(source=TOPIC_EXCHANGE, destination=self._queue.name, key=notice.pattern)


class Interests(HostObserver):
    def __init__(
        self,
        node: Node,
        environment: NodeEnvironment,
        queues: QueuesSwiftlet,
        compile_selector: Callable[[str], Selector],
        backlogs: Backlogs,
    ) -> None:
        self.exchange = NoticeExchange(node, environment, self._notices_changed)
        self._queues = queues
        self._compile_selector = compile_selector
        self._backlogs = backlogs
        self._store, self._turn = queues.resources.store, queues.resources.turn
        self._interests: dict[tuple[str, str], Interest] = {}
        self._flush = CallbackTask(self.exchange.flush)
        for saved in self._store.all(_KIND).values():
            self.exchange.restore(saved["router"], [restore(Notice, saved)])

    def host_added(self, host: VirtualHost) -> None:
        for binding in list(host.exchange(TOPIC_EXCHANGE).bindings.values()):
            self.bound(host, binding)
        for router in self.exchange.remotes:
            self._rebuild(host.name, router)

    def queue_deleted(self, host: VirtualHost, queue: Queue) -> None:
        about = queue.metadata.backlog
        if about and about.topics:
            self._interests.pop((host.name, about.router), None)
            self._turn.schedule(
                CallbackTask(functools.partial(self._rebuild, host.name, about.router))
            )

    def bound(self, host: VirtualHost, binding: Binding) -> None:
        self._count(host, binding, 1)

    def unbound(self, host: VirtualHost, binding: Binding) -> None:
        self._count(host, binding, -1)

    def _count(self, host: VirtualHost, binding: Binding, change: int) -> None:
        queue = binding.queue
        if binding.command.source != TOPIC_EXCHANGE or (
            queue and queue.metadata.backlog is not None
        ):
            return
        if queue is not None:
            about = queue.metadata.subscription
            selector = "" if about is None else about.selector
            notice = notice_for(host.name, binding.key, queue.durable, selector)
        else:
            durable = binding.exchange is not None and binding.exchange.declaration.durable
            notice = notice_for(host.name, binding.key, durable)
        self.exchange.count(notice, change)
        self._turn.schedule(self._flush)

    def _notices_changed(self, router: str, added: list[Notice], removed: list[Notice]) -> None:
        for notice in added:
            if notice.durable:
                saved = attrs.asdict(notice) | {"router": router}
                self._store.put(_KIND, _key(router, notice), saved)
            if interest := self._interests.get((notice.vhost, router)):
                interest.add(notice)
        for notice in removed:
            self._store.delete(_KIND, _key(router, notice))
            if interest := self._interests.get((notice.vhost, router)):
                interest.remove(notice)
        for vhost in {notice.vhost for notice in added}:
            self._rebuild(vhost, router)

    def _rebuild(self, vhost: str, router: str) -> None:
        """Make a missing interest from all that the router has said."""
        host, remote = self._queues.hosts.get(vhost), self.exchange.remotes.get(router)
        if host is None or remote is None or (vhost, router) in self._interests:
            return
        notices = [each for each in remote.notices if each.vhost == vhost]
        if notices:
            queue = self._backlogs.queue(host, router, True)
            interest = Interest(host, queue, self._compile_selector)
            self._interests[vhost, router] = interest
            for notice in notices:
                interest.add(notice)


def _key(router: str, notice: Notice) -> str:
    named = (router, notice.vhost, notice.root, notice.durable, notice.pattern, notice.selector)
    return hashlib.sha256(repr(named).encode()).hexdigest()
