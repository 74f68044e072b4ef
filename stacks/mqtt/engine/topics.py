# parleymq: compiled
"""Topic names and filters (section 4.7), and the keys on `amq.topic` that stand for them.

A key has dots where the topic has slashes, and slashes where the topic has dots. So levels stay
levels, and every topic comes back as it was. A binding may match more than its filter does, since
the exchange knows nothing of `$` and takes `*` for a wildcard. So the filter has the last word.
"""

from __future__ import annotations

from typing import Final

from mypy_extensions import mypyc_attr

from parleymq.stacks.model.destination import TOPIC_EXCHANGE
from parleymq.stacks.model.errors import ProtocolError
from parleymq.stacks.model.message import MAX_NAME_BYTES, Address, address_of

from .packets import decode_text
from .reasons import TOPIC_NAME_INVALID, MqttError, malformed

_SHARE_PREFIX: Final = "$share/"
_SWAP: Final = bytes.maketrans(b"/.", b"./")
_CUT_SHORT: Final = "..."
_LITERAL: Final = "."
_MAX_CACHED: Final = 8192


class Topic:
    """A valid topic name, in each of the forms that a message's way needs."""

    def __init__(self, name: str) -> None:
        data = name.encode()
        self.name: Final = name
        self.field: Final = len(data).to_bytes(2, "big") + data
        """The name as a packet has it."""
        self.key: Final = data.translate(_SWAP).decode()
        self.is_long: Final = len(data) > MAX_NAME_BYTES
        """The key does not fit in an address, which then has only its beginning."""
        short = self.key
        if self.is_long:
            kept = short.encode()[: MAX_NAME_BYTES - len(_CUT_SHORT)]
            short = kept.decode(errors="ignore") + _CUT_SHORT
        self.address: Final[Address] = address_of(TOPIC_EXCHANGE, short)


class Topics:
    """Remembers the topics that a router has seen lately."""

    def __init__(self) -> None:
        self._by_name: dict[bytes, Topic] = {}
        self._by_key: dict[str, Topic] = {}

    def named(self, data: bytes) -> Topic:
        """Return the topic of a client's packet."""
        topic = self._by_name.get(data)
        if topic is None:
            topic = Topic(checked_name(decode_text(data)))
            if len(self._by_name) >= _MAX_CACHED:
                self._by_name = {}
            if not topic.is_long:
                self._by_name[data] = topic
        return topic

    def of_key(self, key: str) -> Topic:
        """Return the topic of a message's key, which must not be empty."""
        topic = self._by_key.get(key)
        if topic is None:
            if len(self._by_key) >= _MAX_CACHED:
                self._by_key = {}
            topic = self._by_key[key] = Topic(name_of(key))
        return topic


def is_valid_name(name: str) -> bool:
    return bool(name) and "+" not in name and "#" not in name and "\0" not in name


def checked_name(name: str) -> str:
    if not is_valid_name(name):
        raise MqttError(TOPIC_NAME_INVALID, f"the topic {name[:100]!r} is empty or has a wildcard")
    return name


def key_of(name: str) -> str:
    return name.encode().translate(_SWAP).decode()


def name_of(key: str) -> str:
    """Other protocols may publish with characters that no topic can have."""
    return key_of(key).replace("+", "%2B").replace("#", "%23").replace("\0", "%00")


@mypyc_attr(acyclic=True)
class Filter:
    """A valid topic filter, perhaps of a shared subscription (section 4.8.2)."""

    def __init__(self, text: str) -> None:
        self.text: Final = text
        share, pattern = "", text
        if text.startswith(_SHARE_PREFIX):
            share, _, pattern = text[len(_SHARE_PREFIX) :].partition("/")
            if not is_valid_name(share):
                raise ProtocolError(f"the share name of {text[:100]!r} is empty or has a wildcard")
        self.is_shared: Final = bool(share)
        self.pattern: Final = pattern
        """The filter without its share name."""
        self.has_wildcards: Final = "+" in pattern or "#" in pattern
        if not pattern or (self.has_wildcards and not _has_whole_wildcards(pattern)):
            raise malformed(f"{text[:100]!r} is not a topic filter")

    def key(self) -> str:
        """The filter as permissions see it."""
        return key_of(self.pattern).replace("+", "*")

    def binding_key(self) -> str:
        """A key that is too long gives way to a wider one."""
        key = self.key()
        data = key.encode()
        if len(data) <= MAX_NAME_BYTES:
            return key
        return data[: data.rfind(b".", 0, MAX_NAME_BYTES - 1) + 1].decode() + "#"

    def matches(self, name: str) -> bool:
        pattern = self.pattern
        if not self.has_wildcards:
            return name == pattern
        if name.startswith("$") and not pattern.startswith("$"):
            return False
        levels = name.split("/", pattern.count("/") + 1)
        count = 0
        for wanted in pattern.split("/"):
            if wanted == "#":
                return True
            if count == len(levels) or (wanted != "+" and wanted != levels[count]):
                return False
            count += 1
        return count == len(levels)

    def shape(self) -> str:
        """Return a character for each level: its wildcard, or else a dot."""
        levels = self.pattern.split("/")
        return "".join([each if each == "+" or each == "#" else _LITERAL for each in levels])

    def prefix(self) -> str:
        """What every matching topic begins with."""
        before_rest = self.pattern.removesuffix("#")
        if before_rest != self.pattern:
            before_rest = before_rest.removesuffix("/")
        return before_rest.partition("+")[0]


def filter_of_shape(shape: str, levels: list[str]) -> str:
    """Return the only filter of this shape that matches a topic, or empty text if none does."""
    is_open = shape.endswith("#")
    if len(levels) < len(shape) - 1 or (not is_open and len(levels) != len(shape)):
        return ""
    if levels[0].startswith("$") and not shape.startswith(_LITERAL):
        return ""
    return "/".join([levels[at] if mark == _LITERAL else mark for at, mark in enumerate(shape)])


def _has_whole_wildcards(pattern: str) -> bool:
    """[MQTT-4.7.1-1] and [MQTT-4.7.1-2]: a wildcard is a whole level, and `#` is the last."""
    levels = pattern.split("/")
    if levels[-1] == "#":
        levels.pop()
    return all(level == "+" or ("+" not in level and "#" not in level) for level in levels)
