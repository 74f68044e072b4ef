"""Finds and orders rows."""

import asyncio
import json
import subprocess
import sys
from typing import Any, Final

from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.slices import CHEAP_ITEMS, sliced

from .replies import Refusal

_SEARCH_SECONDS: Final = 3
_SEARCH: Final = """
import json, re, sys
pattern, names = json.load(sys.stdin)
json.dump(list(filter(re.compile(pattern, re.IGNORECASE).search, names)), sys.stdout)
"""


async def containing(scheduler: Scheduler, names: list[str], text: str) -> list[str]:
    text = text.casefold()
    return [
        name
        async for some in sliced(scheduler, names, CHEAP_ITEMS)
        for name in some
        if text in name.casefold()
    ]


async def matching(names: list[str], pattern: str) -> list[str]:
    """Match in a subprocess, since `re` cannot be interrupted and a pattern may take for ever."""
    try:
        done = await asyncio.to_thread(
            subprocess.run,
            [sys.executable, "-I", "-S", "-c", _SEARCH],
            input=json.dumps([pattern, names]).encode(),
            capture_output=True,
            timeout=_SEARCH_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise Refusal(400, f"the pattern took more than {_SEARCH_SECONDS} s") from None
    if done.returncode:
        raise Refusal(400, f"{pattern!r} is not a valid regular expression")
    return list(json.loads(done.stdout))


def order(value: Any) -> tuple[int, Any]:
    """Return a sort key for a value of any type: None comes first, then numbers, then text."""
    if value is None:
        return 0, 0
    return (1, value) if isinstance(value, int | float) else (2, str(value))
