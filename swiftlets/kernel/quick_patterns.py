"""Translates common patterns for Python's own engine, whose call costs a tenth of PCRE2's.

That engine has no limit on its steps, so a translation gives up nearly all backtracking. It may
therefore miss a match that `is_found` finds, but never finds one that `is_found` would not.
"""

import re
from typing import Final

_LITERAL: Final = r"(?:[\w:/@=,-]|\\[^\w\s])"
_CLASS: Final = r"\[\^?(?:\w-\w|[\w.:/@*#]|\\[dw.-])+-?\]"
_TOKEN: Final = re.compile(
    rf"""(?P<atom>{_LITERAL}|{_CLASS}|\\[dw]|\.)(?P<count>[*+?]|\{{\d{{1,3}}(?:,\d{{0,3}})?\}})?
    | (?P<scope_wildcard>\(\?>\(\?s:\.\*\?\){_LITERAL}+\))
    | \((?:\?:)? | \\z | [)|^$]""",
    re.ASCII | re.VERBOSE,
)
_SPELLINGS: Final = {"(": "(?>", "(?:": "(?>", r"\z": r"\Z"}


def quick_pattern(pattern: str) -> re.Pattern[str] | None:
    """Return the translation, if there is one. Use its `match`, on short ASCII names only."""
    parts, at, may_backtrack = [], 0, True
    while token := _TOKEN.match(pattern, at):
        at = token.end()
        if token[0] in (".*", ".+") and may_backtrack:
            # Otherwise nothing after it could match. Just one keeps the steps quadratic.
            parts.append(token[0])
            may_backtrack = False
        else:
            parts.append(token[0] + "+" if token["count"] else _SPELLINGS.get(token[0], token[0]))
    try:
        return re.compile("".join(parts), re.ASCII) if at == len(pattern) else None
    except (re.error, RecursionError):
        return None
