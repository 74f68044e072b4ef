"""Regular expressions that users give. They run on the router's loop, so each search is bounded.

They match the bytes of a name, as RabbitMQ's do.
"""

import functools
from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.message import MAX_NAME_BYTES

from .logs import limited_log
from .pattern_dialect import for_bytes

log = limited_log("patterns")

_MAX_CHARACTERS: Final = 32768
_MAX_GROUPS: Final = 255
"""Groups are limited because each step of a search copies what every group has captured."""
_LIMITS: Final = "(*LIMIT_MATCH=100000)(*LIMIT_HEAP=16384)"
_LATIN_CASES: Final = b"(*UCP)"
_TOO_LARGE: Final = "regular expression is too large"
_SHOWN_CHARACTERS: Final = 255


def check_pattern(pattern: str, what: str) -> None:
    try:
        _compiled(pattern, False)
    except ValueError as error:
        raise PreconditionFailed(f"{what} is not valid: {error}") from error


def is_found(pattern: str, name: str) -> bool:
    """Whether the pattern matches anywhere in the name. A search over its limits does not."""
    return _cached_search(pattern, name) if len(name) <= MAX_NAME_BYTES else _search(pattern, name)


def is_found_in_characters(pattern: str, name: str) -> bool:
    """Like `is_found`, but a character beyond ASCII counts as one, and has its Unicode class."""
    return is_found(pattern, name) if name.isascii() else _search(pattern, name, True)


def search_or_refuse(pattern: str, name: str, in_characters: bool = False) -> bool:
    """Like `is_found`, but with no cache, and a search over its limits is an error."""
    import pcre2

    try:
        compiled = _compiled(pattern, in_characters)
        subject = name if isinstance(compiled.pattern, str) else name.encode()
        return compiled.match(subject) is not None
    except (pcre2.LibraryError, ValueError) as error:
        raise PreconditionFailed(str(error)) from error


def _search(pattern: str, name: str, in_characters: bool = False) -> bool:
    try:
        return search_or_refuse(pattern, name, in_characters)
    except PreconditionFailed as error:
        shown = pattern[:_SHOWN_CHARACTERS], name[:_SHOWN_CHARACTERS]
        log.warning("the pattern %r is taken not to match %r: %s", *shown, error)
        return False


_cached_search: Final = functools.lru_cache(4096)(_search)


@functools.lru_cache(512)
def _compiled(pattern: str, in_characters: bool) -> Any:
    if len(pattern) > _MAX_CHARACTERS:
        raise ValueError(f"it is over the limit of {_MAX_CHARACTERS} characters")
    if not in_characters and (spelt := for_bytes(pattern)) is not None:
        try:
            return _bounded(spelt, lambda source: _LATIN_CASES + source.encode())
        except ValueError as error:
            if _TOO_LARGE in str(error):
                raise
    # A pattern that is valid only for characters cannot have come from RabbitMQ.
    return _bounded(pattern, str)


def _bounded(pattern: str, encode: Callable[[str], str | bytes]) -> Any:
    import pcre2

    try:
        # The pattern is compiled alone first, so that it cannot close the group that wraps it.
        if pcre2.compile(encode(pattern), jit=False).groups > _MAX_GROUPS:
            raise ValueError(f"it is over the limit of {_MAX_GROUPS} capturing groups")
        # PCRE2 counts steps anew at each starting place, so the search is made one match.
        # What follows the pattern ends a quotation or a comment that it leaves open.
        return pcre2.compile(encode(f"{_LIMITS}(?s:.*?)(?:{pattern}\\E(?x)\n)"), jit=False)
    except pcre2.LibraryError as error:
        raise ValueError(str(error)) from error
