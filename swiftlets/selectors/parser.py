"""Parses a selector into a tree of expressions, or raises an error that says where it is wrong."""

import functools
from collections.abc import Collection
from typing import Final, cast

import lark

from parleymq.stacks.model.errors import PreconditionFailed

from .builder import SelectorSyntaxError, TreeBuilder, TypedExpression

_QUOTED_CHARACTERS: Final = 24
_STRAY_CHARACTER_HINTS: Final = {
    "'": "this quote is never closed",
    '"': "this quote is never closed",
    "!": "write <> for not equal, and NOT to negate",
    "&": "write AND",
    "|": "write OR",
    ".": 'a name with a dot goes in double quotes, as in "a.b"',
}
_EXPECTED: Final = (
    ("NAME", "a name or a value"),
    ("STRING", "text in single quotes"),
    ("NULL", "NULL"),
    ("LPAR", "("),
)


def parse(text: str) -> TypedExpression:
    try:
        root = _parse(text)
        root.require_kind(bool)
    except SelectorSyntaxError as error:
        raise syntax_error("selector", text, error) from None
    return root


def syntax_error(what: str, text: str, error: SelectorSyntaxError) -> PreconditionFailed:
    rest = text[error.offset :][:_QUOTED_CHARACTERS]
    where = f"position {error.offset + 1} ({repr(rest) if rest else 'its end'})"
    return PreconditionFailed(f"the {what} is wrong at {where}: {error}")


def _parse(text: str) -> TypedExpression:
    try:
        return cast(TypedExpression, _parser().parse(text))
    except lark.UnexpectedCharacters as error:
        problem = _STRAY_CHARACTER_HINTS.get(error.char, "this character has no meaning here")
        raise SelectorSyntaxError(error.pos_in_stream, problem) from error
    except lark.UnexpectedToken as error:
        token = error.token
        offset = len(text) if token.type == "$END" else token.start_pos
        raise SelectorSyntaxError(offset, _unexpected(token.type, error.accepts)) from error


def _unexpected(found: str, accepted: Collection[str]) -> str:
    if found == "NULL":
        return "write IS NULL or IS NOT NULL"
    for terminal, words in _EXPECTED:
        if terminal in accepted:
            return f"expected {words}"
    if "$END" in accepted:
        return "expected an operator or the end"
    if "RPAR" in accepted:
        return "expected , or )" if "COMMA" in accepted else "expected an operator or )"
    return "expected AND" if "AND" in accepted else "expected BETWEEN, IN or LIKE"


@functools.cache
def _parser() -> lark.Lark:
    return lark.Lark.open(
        "grammar.lark", rel_to=__file__, parser="lalr", lexer="basic", transformer=TreeBuilder()
    )
