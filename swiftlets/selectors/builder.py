"""Builds an expression for each rule of the grammar, and checks its types and its depth."""

from typing import Any, Final

import attrs
import lark
from lark import Token

from .expressions import FALSE, TRUE, Arithmetic, Expression, Literal, PropertyValue
from .headers import HEADERS, HeaderValue
from .jms_ids import JMS_IDS, JmsId
from .like import Like
from .literals import read_number
from .predicates import Comparison, In, IsNull, Junction, Not

MAX_DEPTH: Final = 100
_KINDS: Final = {bool: "a condition", float: "a number", str: "text"}


class SelectorSyntaxError(Exception):
    """A selector's text is wrong at `offset`."""

    def __init__(self, offset: int | None, problem: str) -> None:
        super().__init__(problem)
        self.offset = offset or 0


@attrs.frozen
class TypedExpression:
    """An expression, with what the parser knows of it before any message is seen."""

    expression: Expression
    kind: type
    """This is bool, str, float for any number, or object where only a message can tell."""
    offset: int | None
    depth: int = 1
    reads_headers: bool = False
    quoted: bool = False
    jms_id: JmsId | None = None
    """For a message id or correlation id, this is its JMS spelling. A selector may use either."""

    def spellings(self) -> list[Expression]:
        return [self.expression] if self.jms_id is None else [self.expression, self.jms_id]

    def require_kind(self, kind: type, hint: str = "") -> Expression:
        if self.kind not in (kind, object):
            raise SelectorSyntaxError(
                self.offset, f"expected {_KINDS[kind]}, not {_KINDS[self.kind]}{hint}"
            )
        return self.expression


@lark.v_args(inline=True)
class TreeBuilder(lark.Transformer[Token, TypedExpression]):
    """The parser calls these methods from the leaves up, so nothing here recurses."""

    def disjunction(self, *children: Any) -> TypedExpression:
        return _junction(children[::2], TRUE)

    def conjunction(self, *children: Any) -> TypedExpression:
        return _junction(children[::2], FALSE)

    def negation(self, word: Token, operand: TypedExpression) -> TypedExpression:
        part = _parent(Not(operand.require_kind(bool)), bool, operand)
        return attrs.evolve(part, offset=word.start_pos)

    def comparison(
        self, left: TypedExpression, operator: Token, right: TypedExpression
    ) -> TypedExpression:
        if right.quoted:
            raise SelectorSyntaxError(
                right.offset, "text goes in single quotes; double quotes make a name"
            )
        for one, other in ((left, right), (right, left)):
            if operator not in ("=", "<>"):
                one.require_kind(float, ", which only = and <> compare")
            elif isinstance(one.expression, HeaderValue) and one.kind is not object:
                other.require_kind(one.kind)
        return _parent(_comparison(left, str(operator), right), bool, left, right)

    def between(
        self,
        operand: TypedExpression,
        negated: Token | None,
        _: Token,
        low: TypedExpression,
        _and: Token,
        high: TypedExpression,
    ) -> TypedExpression:
        value = operand.require_kind(float)
        lower, upper, deciding = ("<", ">", TRUE) if negated else (">=", "<=", FALSE)
        bounds: list[Expression] = [
            Comparison(value, lower, low.require_kind(float)),
            Comparison(value, upper, high.require_kind(float)),
        ]
        return _parent(Junction(bounds, deciding), bool, operand, low, high)

    def in_list(
        self, operand: TypedExpression, negated: Token | None, _: Token, *choices: TypedExpression
    ) -> TypedExpression:
        constants = set()
        for choice in choices:
            if not isinstance(choice.expression, Literal) or choice.kind is bool:
                raise SelectorSyntaxError(
                    choice.offset, "IN takes text in single quotes, or numbers"
                )
            operand.require_kind(choice.kind)
            constants.add(choice.expression.constant)
        expression = _any([In(spelling, constants) for spelling in operand.spellings()])
        return _maybe_negated(expression, negated, operand)

    def like(
        self,
        operand: TypedExpression,
        negated: Token | None,
        _: Token,
        pattern: Token,
        _escape: Token | None,
        escape: Token | None,
    ) -> TypedExpression:
        if escape is not None and len(unquote(escape)) != 1:
            raise SelectorSyntaxError(escape.start_pos, "ESCAPE takes exactly one character")
        text, spellings = unquote(pattern), [operand.require_kind(str)]
        if operand.jms_id is not None:
            spellings.append(operand.jms_id.for_pattern(text))
        try:
            expression = _any(
                [Like(each, text, unquote(escape) if escape else "") for each in spellings]
            )
        except ValueError as error:
            raise SelectorSyntaxError(pattern.start_pos, str(error)) from error
        return _maybe_negated(expression, negated, operand)

    def is_null(
        self, operand: TypedExpression, _: Token, negated: Token | None, _null: Token
    ) -> TypedExpression:
        return _maybe_negated(IsNull(operand.expression), negated, operand)

    def arithmetic(
        self, left: TypedExpression, operator: Token, right: TypedExpression
    ) -> TypedExpression:
        expression = Arithmetic(left.require_kind(float), str(operator), right.require_kind(float))
        return _parent(expression, float, left, right)

    def signed(self, sign: Token, operand: TypedExpression) -> TypedExpression:
        expression, factor = operand.require_kind(float), -1 if sign == "-" else 1
        if isinstance(expression, Literal) and isinstance(expression.constant, int | float):
            return TypedExpression(Literal(factor * expression.constant), float, sign.start_pos)
        part = _parent(Arithmetic(Literal(factor), "*", expression), float, operand)
        return attrs.evolve(part, offset=sign.start_pos)

    def group(self, inner: TypedExpression) -> TypedExpression:
        return attrs.evolve(inner, quoted=False)

    def name(self, token: Token) -> TypedExpression:
        if header := HEADERS.get(token):
            jms_id = JMS_IDS.get(token)
            return TypedExpression(
                header, header.kind, token.start_pos, reads_headers=True, jms_id=jms_id
            )
        return TypedExpression(PropertyValue(str(token)), object, token.start_pos)

    def quoted_name(self, token: Token) -> TypedExpression:
        return TypedExpression(PropertyValue(unquote(token)), object, token.start_pos, quoted=True)

    def string(self, token: Token) -> TypedExpression:
        return TypedExpression(Literal(unquote(token)), str, token.start_pos)

    def number(self, token: Token) -> TypedExpression:
        try:
            return TypedExpression(Literal(read_number(token)), float, token.start_pos)
        except ValueError as error:
            raise SelectorSyntaxError(token.start_pos, str(error)) from error

    def boolean(self, token: Token) -> TypedExpression:
        return TypedExpression(Literal(token.type == "TRUE"), bool, token.start_pos)


def _parent(expression: Expression, kind: type, *parts: TypedExpression) -> TypedExpression:
    deepest = max(parts, key=lambda part: part.depth)
    if deepest.depth >= MAX_DEPTH:
        raise SelectorSyntaxError(
            deepest.offset, f"this nests deeper than the limit of {MAX_DEPTH}"
        )
    reads_headers = any(part.reads_headers for part in parts)
    return TypedExpression(expression, kind, parts[0].offset, deepest.depth + 1, reads_headers)


def _any(conditions: list[Expression]) -> Expression:
    return conditions[0] if len(conditions) == 1 else Junction(conditions, TRUE)


def _comparison(left: TypedExpression, operator: str, right: TypedExpression) -> Expression:
    """Ids are equal if any of their spellings are, and differ only if none are."""
    pairs = [(one, other) for one in left.spellings() for other in right.spellings()]
    found = _any([Comparison(one, operator, other) for one, other in pairs])
    if operator != "<>" or len(pairs) == 1:
        return found
    return Junction([found, Not(_comparison(left, "=", right))], FALSE)


def _junction(parts: tuple[TypedExpression, ...], deciding: int) -> TypedExpression:
    return _parent(Junction([part.require_kind(bool) for part in parts], deciding), bool, *parts)


def _maybe_negated(
    expression: Expression, negated: Token | None, operand: TypedExpression
) -> TypedExpression:
    return _parent(Not(expression) if negated else expression, bool, operand)


def unquote(token: Token) -> str:
    quote = token[0]
    return token[1:-1].replace(2 * quote, quote)
