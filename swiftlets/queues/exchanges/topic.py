# parleymq: compiled
"""The topic exchange type: `*` stands for one word of the key, and `#` for any number."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import DeclareExchange

from .exchange import Binding, Exchange

PRIVATE_PREFIX: Final = "amq.temporary."
"""This begins the keys of temporary topics. They carry replies, so no wildcard matches them."""


class _Node:
    def __init__(self, repeats: bool) -> None:
        self.repeats = repeats
        self.children: dict[str, _Node] = {}
        self.bindings: dict[str, Binding] = {}
        self.reached_at = 0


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
        node.bindings[binding.identity] = binding

    def remove(self, binding: Binding) -> None:
        super().remove(binding)
        words = _words(binding.key)
        path = [self._root]
        for word in words:
            path.append(path[-1].children[word])
        del path[-1].bindings[binding.identity]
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
        matched = [binding for node in nodes for binding in node.bindings.values()]
        if key.startswith(PRIVATE_PREFIX):
            return [binding for binding in matched if binding.key == key]
        return matched

    def _reach(self, node: _Node | None, nodes: list[_Node]) -> None:
        while node is not None and node.reached_at != self._step:
            node.reached_at = self._step
            nodes.append(node)
            node = node.children.get("#")
