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
    def __init__(self, repeats: bool) -> None:
        self.repeats = repeats
        self.children: dict[str, _Node] = {}
        self.bindings: dict[str, Binding] = {}
        self.selectors: SelectorIndex[Binding] | None = None
        """All of the node's bindings, once one of them leads to a queue with a selector."""
        self.reached_at = 0

    def add(self, binding: Binding) -> None:
        self.bindings[binding.identity] = binding
        if self.selectors is not None:
            self.selectors.add(binding, _selector_of(binding))
        elif _selector_of(binding) is not None:
            self.selectors = SelectorIndex()
            for each in self.bindings.values():
                self.selectors.add(each, _selector_of(each))

    def remove(self, binding: Binding) -> None:
        added = self.bindings.pop(binding.identity)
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
        self._root = _Node(False)
        self._step = 0

    def add(self, binding: Binding) -> None:
        super().add(binding)
        node = self._root
        for word in _words(binding.key):
            if word not in node.children:
                node.children[word] = _Node(word == "#")
            node = node.children[word]
        node.add(binding)

    def remove(self, binding: Binding) -> None:
        super().remove(binding)
        words = _words(binding.key)
        path = [self._root]
        for word in words:
            path.append(path[-1].children[word])
        path[-1].remove(binding)
        while words and not path[-1].bindings and not path[-1].children:
            path.pop()
            del path[-1].children[words.pop()]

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
                self._reach(node.children.get(word), nodes)
                self._reach(node.children.get("*"), nodes)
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
            return node.bindings.values()
        self.by_key_alone = False
        # A message that nobody selects was routed all the same, so one binding stands for all.
        return node.selectors.candidates(message) or [node.bindings[next(iter(node.bindings))]]

    def _reach(self, node: _Node | None, nodes: list[_Node]) -> None:
        while node is not None and node.reached_at != self._step:
            node.reached_at = self._step
            nodes.append(node)
            node = node.children.get("#")
