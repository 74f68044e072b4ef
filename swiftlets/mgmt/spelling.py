"""RabbitMQ's JSON may hold keys that mean nothing here, but a misspelt one must not be dropped."""

from collections.abc import Mapping
from typing import Any

from parleymq.stacks.model.errors import PreconditionFailed


def field(fields: Mapping[str, Any], key: str) -> Any:
    """Return a key's value, or None. Refuse a misspelling, such as `apply_to` for `apply-to`."""
    if key not in fields:
        letters = _letters(key)
        for given in fields:
            if _letters(str(given)) == letters:
                raise PreconditionFailed(f"{given!r} must be spelt {key!r}")
    return fields.get(key)


def _letters(key: str) -> str:
    return key.lower().replace("-", "").replace("_", "").strip()
