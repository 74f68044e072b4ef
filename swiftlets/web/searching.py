"""Finds and orders rows."""

import time
from typing import Any, Final

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.swiftlets.kernel.patterns import check_pattern, search_or_refuse
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.slices import CHEAP_ITEMS, sliced

from .replies import Refusal

_SEARCH_SECONDS: Final = 3
_NAMES_PER_SLICE: Final = 16


async def containing(scheduler: Scheduler, names: list[str], text: str) -> list[str]:
    text = text.casefold()
    return [
        name
        async for some in sliced(scheduler, names, CHEAP_ITEMS)
        for name in some
        if text in name.casefold()
    ]


async def matching(scheduler: Scheduler, names: list[str], pattern: str) -> list[str]:
    """Search as a policy's pattern does, but in either case, as RabbitMQ's listings do."""
    caseless, found, spent = f"(?i){pattern}", [], 0.0
    check_pattern(caseless, f"the regular expression {pattern[:255]!r}")
    async for some in sliced(scheduler, names, _NAMES_PER_SLICE):
        began = time.monotonic()
        try:
            found += [name for name in some if search_or_refuse(caseless, name)]
        except PreconditionFailed as error:
            raise Refusal(400, f"the pattern takes too many steps: {error}") from None
        if (spent := spent + time.monotonic() - began) > _SEARCH_SECONDS:
            raise Refusal(400, f"the pattern took more than {_SEARCH_SECONDS} s")
    return found


def order(value: Any) -> tuple[int, Any]:
    """Return a sort key for a value of any type: None comes first, then numbers, then text."""
    if value is None:
        return 0, 0
    return (1, value) if isinstance(value, int | float) else (2, str(value))
