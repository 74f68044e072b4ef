"""Builds a selector from a stream consumer's SQL filters and property filters.

They are those of AMQP Filter Expressions 1.0, sections 6 and 4.
"""

import functools
import re
from collections.abc import Callable
from typing import Any, Final

import lark
from lark import Token, Tree

from parleymq.stacks.model.errors import LimitExceeded, PreconditionFailed
from parleymq.stacks.model.ports.consuming import Selector
from parleymq.stacks.model.stream_options import StreamOptions

from .amqp_expressions import (
    Among,
    AmqpFilter,
    ApplicationProperty,
    Division,
    Field,
    HasApplicationProperty,
    Now,
    OnlyText,
    Priority,
    Relation,
    Sections,
    value_of,
)
from .builder import SelectorSyntaxError, unquote
from .expressions import FALSE, TRUE, Arithmetic, Expression, Literal, comparable
from .like import Like
from .parser import syntax_error
from .predicates import IsNull, Junction, Not

MAX_SQL_CHARACTERS: Final = 4096
MAX_SQL_TOKENS: Final = 200
"""This also bounds how deep an expression nests."""
MAX_FIELDS: Final = 16

_FIELDS: Final = (
    *("message-id", "user-id", "to", "subject", "reply-to", "correlation-id", "content-type"),
    *("content-encoding", "absolute-expiry-time", "creation-time", "group-id", "group-sequence"),
    "reply-to-group-id",
)
_MOST_DIGITS: Final = 300


def compile_filters(options: StreamOptions, now_ms: Callable[[], int]) -> Selector:
    if max(len(options.properties), len(options.application_properties)) > MAX_FIELDS:
        raise LimitExceeded(f"a property filter is limited to {MAX_FIELDS} fields")
    size = sum(map(len, options.sql))
    if size > MAX_SQL_CHARACTERS:
        raise LimitExceeded(f"an SQL filter is limited to {MAX_SQL_CHARACTERS} characters")
    read = Sections()
    parts = [_parse(text, _SqlBuilder(read, now_ms)) for text in options.sql]
    for name, reference in options.properties:
        if name not in _FIELDS:
            raise PreconditionFailed(f"a properties filter has the unknown field {name!r}")
        if reference is not None:
            parts.append(_matching(Field(read, _FIELDS.index(name)), reference))
    for name, reference in options.application_properties:
        if reference is None:
            parts.append(HasApplicationProperty(read, name))
        else:
            parts.append(_matching(ApplicationProperty(read, name), reference))
    return AmqpFilter(Junction(parts, FALSE), read, size)


def _matching(operand: Expression, reference: Any) -> Expression:
    """Text may begin with `&p:` for a prefix, `&s:` for a suffix, or `&&` for one `&` (4.1.1)."""
    if type(reference) is str and reference.startswith("&"):
        literal = re.sub(r"[%_\\]", r"\\\g<0>", reference[3:])
        if reference.startswith(("&p:", "&s:")):
            return Like(operand, f"{literal}%" if reference[1] == "p" else f"%{literal}", "\\")
        if not reference.startswith("&&"):
            raise PreconditionFailed(
                f"in a property filter, {reference[:40]!r} must begin with &p:, &s: or &&"
            )
        reference = reference[1:]
    return Relation(operand, "=", Literal(value_of(reference)))


@lark.v_args(inline=True)
class _SqlBuilder(lark.Transformer_NonRecursive[Token, Expression]):
    def __init__(self, read: Sections, now_ms: Callable[[], int]) -> None:
        super().__init__()
        self._read = read
        self._now_ms = now_ms

    def disjunction(self, *parts: Expression) -> Expression:
        return Junction(list(parts), TRUE)

    def conjunction(self, *parts: Expression) -> Expression:
        return Junction(list(parts), FALSE)

    def negation(self, negated: Token | None, operand: Expression) -> Expression:
        return Not(operand) if negated else operand

    def comparison(self, left: Expression, operator: Token, right: Expression) -> Expression:
        return Relation(left, str(operator), right)

    def in_list(self, operand: Expression, negated: Token | None, *among: Expression) -> Expression:
        return self.negation(negated, Among(operand, list(among)))

    def like(
        self, operand: Expression, negated: Token | None, pattern: Token, escape: Token | None
    ) -> Expression:
        if escape is not None and len(unquote(escape)) != 1:
            raise SelectorSyntaxError(escape.start_pos, "ESCAPE takes exactly one character")
        try:
            like = Like(OnlyText(operand), unquote(pattern), unquote(escape) if escape else "")
        except ValueError as error:
            raise SelectorSyntaxError(pattern.start_pos, str(error)) from error
        return self.negation(negated, like)

    def is_null(self, operand: Expression, negated: Token | None) -> Expression:
        return self.negation(negated, IsNull(operand))

    def arithmetic(self, left: Expression, operator: Token, right: Expression) -> Expression:
        if operator in ("/", "%"):
            return Division(left, operator == "%", right)
        return Arithmetic(left, str(operator), right)

    def signed(self, sign: Token, operand: Expression) -> Expression:
        return Arithmetic(Literal(-1 if sign == "-" else 1), "*", operand)

    def now(self) -> Expression:
        return Now(self._now_ms)

    def name(self, token: Token) -> Expression:
        section, dot, name = token.partition(".")
        if not dot or section in ("a", "application_properties"):
            return ApplicationProperty(self._read, name or str(token))
        if section in ("h", "header") and name == "priority":
            return Priority(self._read)
        if section in ("p", "properties") and name.replace("_", "-") in _FIELDS:
            return Field(self._read, _FIELDS.index(name.replace("_", "-")))
        problem = "a filter reads only h.priority, the properties and the application properties"
        raise SelectorSyntaxError(token.start_pos, problem)

    def delimited_name(self, token: Token) -> Expression:
        return ApplicationProperty(self._read, token[1:-1].replace("[[", "[").replace("]]", "]"))

    def string(self, token: Token) -> Expression:
        return Literal(unquote(token))

    def binary(self, token: Token) -> Expression:
        return Literal(value_of(bytes.fromhex(token[2:])))

    def number(self, token: Token) -> Expression:
        if len(token) > _MOST_DIGITS:
            raise SelectorSyntaxError(token.start_pos, "the number is too long")
        return Literal(float(token) if "." in token else comparable(int(token)))

    def boolean(self, token: Token) -> Expression:
        return Literal(token.type == "TRUE")


def _parse(text: str, builder: _SqlBuilder) -> Expression:
    try:
        return builder.transform(_tree_of(text))
    except lark.exceptions.VisitError as error:
        if not isinstance(error.orig_exc, SelectorSyntaxError):
            raise
        raise syntax_error("SQL filter", text, error.orig_exc) from None
    except SelectorSyntaxError as error:
        raise syntax_error("SQL filter", text, error) from None


def _tree_of(text: str) -> Tree[Token]:
    try:
        if len(list(_parser().lex(text))) > MAX_SQL_TOKENS:
            raise LimitExceeded(f"an SQL filter is limited to {MAX_SQL_TOKENS} tokens")
        return _parser().parse(text)
    except lark.UnexpectedCharacters as error:
        problem = "this character has no meaning here"
        raise SelectorSyntaxError(error.pos_in_stream, problem) from error
    except lark.UnexpectedToken as error:
        if error.token.type == "$END":
            raise SelectorSyntaxError(len(text), "more was expected") from error
        problem = "this was not expected; key words are in capitals"
        raise SelectorSyntaxError(error.token.start_pos, problem) from error


@functools.cache
def _parser() -> lark.Lark:
    return lark.Lark.open("amqp_sql.lark", rel_to=__file__, parser="lalr", lexer="basic")
