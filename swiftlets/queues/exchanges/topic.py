# parleymq: compiled
"""The topic exchange type: `*` stands for one word of the key, and `#` for any number."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import DeclareExchange
from parleymq.stacks.model.ports.consuming import Selector

from .exchange import Binding, Exchange
from .selector_index import SelectorIndex

PRIVATE_PREFIX: Final = "amq.temporary."
"""This begins the keys of temporary topics. They carry replies, so no wildcard matches them."""
_WORTH_INDEXING: Final = 8
"""Fewer selectors are cheaper to test one by one, since their route can then be cached."""


class _Node:
    """Most nodes have one child or one binding, which is then kept without a dictionary."""

    def __init__(self, word: str) -> None:
        self.word: Final = word
        self.repeats: Final = word == "#"
        self.selectors: SelectorIndex[Binding] | None = None
        """All of the node's bindings, once one of them leads to a queue with a selector."""
        self.reached_at = 0
        self._children: _Node | dict[str, _Node] | None = None
        self._bindings: Binding | dict[str, Binding] | None = None

    def is_empty(self) -> bool:
        return self._children is None and self._bindings is None

    def child(self, word: str) -> _Node | None:
        children = self._children
        if isinstance(children, _Node):
            return children if children.word == word else None
        return None if children is None else children.get(word)

    def add_child(self, word: str) -> _Node:
        node, children = _Node(word), self._children
        if children is None:
            self._children = node
        elif isinstance(children, _Node):
            self._children = {children.word: children, word: node}
        else:
            children[word] = node
        return node

    def remove_child(self, word: str) -> None:
        children = self._children
        if isinstance(children, dict) and len(children) > 1:
            del children[word]
        else:
            self._children = None

    def bindings(self) -> Iterable[Binding]:
        bindings = self._bindings
        if isinstance(bindings, Binding):
            return [bindings]
        return () if bindings is None else bindings.values()

    def add(self, binding: Binding) -> None:
        bindings = self._bindings
        if bindings is None:
            self._bindings = binding
        elif isinstance(bindings, Binding):
            self._bindings = {bindings.identity: bindings, binding.identity: binding}
        else:
            bindings[binding.identity] = binding
        if self.selectors is not None:
            self.selectors.add(binding, _selector_of(binding))
        elif _selector_of(binding) is not None:
            self.selectors = SelectorIndex()
            for each in self.bindings():
                self.selectors.add(each, _selector_of(each))

    def remove(self, binding: Binding) -> None:
        """Remove the binding that is equal to this one."""
        bindings = self._bindings
        assert bindings is not None
        added = bindings if isinstance(bindings, Binding) else bindings.pop(binding.identity)
        if isinstance(bindings, Binding) or not bindings:
            self._bindings = None
        if self.selectors is not None:
            self.selectors.remove(added)


def _selector_of(binding: Binding) -> Selector | None:
    return None if binding.queue is None else binding.queue.filter


def _words(key: str) -> list[str]:
    return key.split(".") if key else []


class TopicExchange(Exchange):
    """A trie, walked along all its paths at once, so that no pattern makes a match backtrack."""

    def __init__(self, declaration: DeclareExchange) -> None:
        super().__init__(declaration)
        self._root = _Node("")
        self._step = 0

    def add(self, binding: Binding) -> None:
        super().add(binding)
        node = self._root
        for word in _words(binding.key):
            node = node.child(word) or node.add_child(word)
        node.add(binding)

    def remove(self, binding: Binding) -> None:
        super().remove(binding)
        path = [self._root]
        for word in _words(binding.key):
            child = path[-1].child(word)
            assert child is not None
            path.append(child)
        path[-1].remove(binding)
        while len(path) > 1 and path[-1].is_empty():
            word = path.pop().word
            path[-1].remove_child(word)

    def match(self, key: str, message: Message) -> Iterable[Binding]:
        nodes: list[_Node] = []
        self._step += 1
        self._reach(self._root, nodes)
        for word in _words(key):
            self._step += 1
            previous, nodes = nodes, []
            for node in previous:
                if node.repeats:
                    self._reach(node, nodes)
                self._reach(node.child(word), nodes)
                self._reach(node.child("*"), nodes)
        self.by_key_alone = True
        matched: list[Binding] = []
        for node in nodes:
            matched.extend(self._selected(node, message))
        if key.startswith(PRIVATE_PREFIX):
            return [binding for binding in matched if binding.key == key]
        return matched

    def _selected(self, node: _Node, message: Message) -> Iterable[Binding]:
        """Leave out queues whose selector cannot match. The rest still test their own."""
        if node.selectors is None or node.selectors.indexed < _WORTH_INDEXING:
            return node.bindings()
        self.by_key_alone = False
        # A message that nobody selects was routed all the same, so one binding stands for all.
        return node.selectors.candidates(message) or [next(iter(node.bindings()))]

    def _reach(self, node: _Node | None, nodes: list[_Node]) -> None:
        while node is not None and node.reached_at != self._step:
            node.reached_at = self._step
            nodes.append(node)
            node = node.child("#")
