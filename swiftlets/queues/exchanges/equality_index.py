# parleymq: compiled
"""Finds, among many conditions on named values, the few that a message may meet.

A condition is filed under one or more alternatives. Each is a list of names with the values that
they must have, and is a path in a trie. The index may offer too much, so the caller still tests
what it gets.
"""

from __future__ import annotations

from typing import Any, Final, Generic, TypeVar

from parleymq.stacks.model.ports.consuming import Equalities

T = TypeVar("T")

ANY_VALUE: Final = object()
"""An equality with this asks only that the name be there."""


class _Node:
    def __init__(self) -> None:
        self.children: Final[dict[object, dict[object, _Node]]] = {}
        self.items: Final[dict[Any, None]] = {}


class EqualityIndex(Generic[T]):
    def __init__(self) -> None:
        self.names: Final[dict[object, int]] = {}
        """Each name that an equality asks about, and how many do."""
        self._root: Final = _Node()
        self._alternatives: Final[dict[T, list[Equalities]]] = {}

    def add(self, item: T, alternatives: list[Equalities]) -> None:
        self._alternatives[item] = distinct = list(dict.fromkeys(alternatives))
        for equalities in distinct:
            node = self._root
            for name, value in equalities:
                self.names[name] = self.names.get(name, 0) + 1
                by_value = node.children.setdefault(name, {})
                if value not in by_value:
                    by_value[value] = _Node()
                node = by_value[value]
            node.items[item] = None

    def remove(self, item: T) -> None:
        for equalities in self._alternatives.pop(item):
            path = [self._root]
            for name, value in equalities:
                path.append(path[-1].children[name][value])
            del path[-1].items[item]
            for name, value in reversed(equalities):
                self._forget_name(name)
                node = path.pop()
                if not node.items and not node.children:
                    by_value = path[-1].children[name]
                    del by_value[value]
                    if not by_value:
                        del path[-1].children[name]

    def candidates(self, values: dict[Any, Any]) -> dict[T, None]:
        """Return each item of which one alternative holds. The values must be hashable."""
        found: dict[T, None] = {}
        nodes = [self._root]
        while nodes:
            node = nodes.pop()
            if node.items:
                found.update(node.items)
            children = node.children
            for name in children if len(children) < len(values) else values:
                if name in children and name in values:
                    _follow(children[name], values[name], nodes)
        return found

    def _forget_name(self, name: object) -> None:
        self.names[name] -= 1
        if not self.names[name]:
            del self.names[name]


def _follow(by_value: dict[object, _Node], value: object, nodes: list[_Node]) -> None:
    equal, present = by_value.get(value), by_value.get(ANY_VALUE)
    if equal is not None:
        nodes.append(equal)
    if present is not None:
        nodes.append(present)
