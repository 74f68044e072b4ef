"""The filters of a source (3.5.8)."""

from typing import Any, Final

from parleymq.stacks.model.errors import PreconditionFailed, Unsupported
from parleymq.stacks.model.formats.amqp10.values import Described

from .performatives import Composite
from .stream_filters import stream_filters_of

SELECTOR: Final = ("apache.org:selector-filter:string", 0x0000468C00000004)
NO_LOCAL: Final = ("apache.org:no-local-filter:list", 0x0000468C00000003)
_KNOWN_PREFIXES: Final = ("amqp:", "apache.org:", "com.microsoft:", "rabbitmq:")
_KNOWN_DOMAINS: Final = (0, 0x137, 0x468C)
"""The upper halves of the numeric descriptors of AMQP, Microsoft and Apache."""


def check_filters(source: Composite) -> None:
    """Refuse other brokers' filters, since their clients would assume that they were applied.

    Any other filter is left out of the answer, which is how the specification declines it.
    """
    of_streams = stream_filters_of(source)
    for key, value in (source["filter"] or {}).items():
        if key in of_streams:
            continue
        if value is not None and not isinstance(value, Described):
            raise PreconditionFailed(f"the filter {key!r} must be a described value")
        if value is not None and _is_of_another_broker(value.descriptor):
            raise Unsupported(f"the filter {key!r} is not supported; use {SELECTOR[0]}")


def filters_of(source: Composite, descriptors: tuple[str, int]) -> dict[str, Described]:
    return {
        key: value
        for key, value in (source["filter"] or {}).items()
        if isinstance(value, Described) and value.descriptor in descriptors
    }


def selector_text(filters: list[Described]) -> str:
    if not all(isinstance(found.value, str) for found in filters):
        raise PreconditionFailed("a selector filter must hold a string")
    texts = [str(found.value) for found in filters if found.value.strip()]
    return texts[0] if len(texts) == 1 else " AND ".join(f"({text})" for text in texts)


def _is_of_another_broker(descriptor: Any) -> bool:
    if descriptor in SELECTOR or descriptor in NO_LOCAL:
        return False
    if isinstance(descriptor, int):
        return descriptor >> 32 in _KNOWN_DOMAINS
    return str(descriptor).startswith(_KNOWN_PREFIXES)
