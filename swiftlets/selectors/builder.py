"""Makes a node of each rule of the grammar, and checks its types and its depth on the way."""

from typing import Any, Final

import attrs
import lark
from lark import Token

from .conditions import Among, Comparison, IsNull, Junction, Not
from .headers import HEADERS, Header
from .jms_ids import JMS_IDS, JmsId
from .like import Like
from .literals import read_number
from .nodes import FALSE, TRUE, Arithmetic, Literal, Node, Property

MAX_DEPTH: Final = 100
_KINDS: Final = {bool: "a condition", float: "a number", str: "text"}


class Mistake(Exception):
    def __init__(self, offset: int | None, problem: str) -> None:
        super().__init__(problem)
        self.offset = offset or 0


@attrs.frozen
class Part:
    node: Node
    kind: type
    """bool, float for any number, str, or object where only a message can tell."""
    offset: int | None
    depth: int = 1
    reads_headers: bool = False
    quoted: bool = False
    jms_id: JmsId | None = None
    """An id has this second spelling, and a selector may use either."""

    def spellings(self) -> list[Node]:
        return [self.node] if self.jms_id is None else [self.node, self.jms_id]

    def of_kind(self, kind: type, hint: str = "") -> Node:
        if self.kind not in (kind, object):
            raise Mistake(self.offset, f"expected {_KINDS[kind]}, not {_KINDS[self.kind]}{hint}")
        return self.node


@lark.v_args(inline=True)
class Builder(lark.Transformer[Token, Part]):
    """The parser calls it from the leaves up, so nothing here recurses."""

    def disjunction(self, *children: Any) -> Part:
        return _junction(children[::2], TRUE)

    def conjunction(self, *children: Any) -> Part:
        return _junction(children[::2], FALSE)

    def negation(self, word: Token, operand: Part) -> Part:
        part = _above(Not(operand.of_kind(bool)), bool, operand)
        return attrs.evolve(part, offset=word.start_pos)

    def comparison(self, left: Part, operator: Token, right: Part) -> Part:
        if right.quoted:
            raise Mistake(right.offset, "text goes in single quotes; double quotes make a name")
        for one, other in ((left, right), (right, left)):
            if operator not in ("=", "<>"):
                one.of_kind(float, ", which only = and <> compare")
            elif isinstance(one.node, Header) and one.kind is not object:
                other.of_kind(one.kind)
        return _above(_comparison(left, str(operator), right), bool, left, right)

    def between(
        self, operand: Part, negated: Token | None, _: Token, low: Part, _and: Token, high: Part
    ) -> Part:
        value = operand.of_kind(float)
        lower, upper, deciding = ("<", ">", TRUE) if negated else (">=", "<=", FALSE)
        bounds: list[Node] = [
            Comparison(value, lower, low.of_kind(float)),
            Comparison(value, upper, high.of_kind(float)),
        ]
        return _above(Junction(bounds, deciding), bool, operand, low, high)

    def among(self, operand: Part, negated: Token | None, _: Token, *choices: Part) -> Part:
        constants = set()
        for choice in choices:
            if not isinstance(choice.node, Literal) or choice.kind is bool:
                raise Mistake(choice.offset, "IN takes text in single quotes, or numbers")
            operand.of_kind(choice.kind)
            constants.add(choice.node.constant)
        node = _any([Among(spelling, constants) for spelling in operand.spellings()])
        return _predicate(node, negated, operand)

    def like(
        self,
        operand: Part,
        negated: Token | None,
        _: Token,
        pattern: Token,
        _escape: Token | None,
        escape: Token | None,
    ) -> Part:
        if escape is not None and len(_unquote(escape)) != 1:
            raise Mistake(escape.start_pos, "ESCAPE takes exactly one character")
        text, spellings = _unquote(pattern), [operand.of_kind(str)]
        if operand.jms_id is not None:
            spellings.append(operand.jms_id.for_pattern(text))
        try:
            node = _any(
                [Like(each, text, _unquote(escape) if escape else "") for each in spellings]
            )
        except ValueError as error:
            raise Mistake(pattern.start_pos, str(error)) from error
        return _predicate(node, negated, operand)

    def is_null(self, operand: Part, _: Token, negated: Token | None, _null: Token) -> Part:
        return _predicate(IsNull(operand.node), negated, operand)

    def arithmetic(self, left: Part, operator: Token, right: Part) -> Part:
        node = Arithmetic(left.of_kind(float), str(operator), right.of_kind(float))
        return _above(node, float, left, right)

    def signed(self, sign: Token, operand: Part) -> Part:
        node, factor = operand.of_kind(float), -1 if sign == "-" else 1
        if isinstance(node, Literal) and isinstance(node.constant, int | float):
            return Part(Literal(factor * node.constant), float, sign.start_pos)
        part = _above(Arithmetic(Literal(factor), "*", node), float, operand)
        return attrs.evolve(part, offset=sign.start_pos)

    def group(self, inner: Part) -> Part:
        return attrs.evolve(inner, quoted=False)

    def name(self, token: Token) -> Part:
        if header := HEADERS.get(token):
            jms_id = JMS_IDS.get(token)
            return Part(header, header.kind, token.start_pos, reads_headers=True, jms_id=jms_id)
        return Part(Property(str(token)), object, token.start_pos)

    def quoted_name(self, token: Token) -> Part:
        return Part(Property(_unquote(token)), object, token.start_pos, quoted=True)

    def string(self, token: Token) -> Part:
        return Part(Literal(_unquote(token)), str, token.start_pos)

    def number(self, token: Token) -> Part:
        try:
            return Part(Literal(read_number(token)), float, token.start_pos)
        except ValueError as error:
            raise Mistake(token.start_pos, str(error)) from error

    def boolean(self, token: Token) -> Part:
        return Part(Literal(token.type == "TRUE"), bool, token.start_pos)


def _above(node: Node, kind: type, *parts: Part) -> Part:
    deepest = max(parts, key=lambda part: part.depth)
    if deepest.depth >= MAX_DEPTH:
        raise Mistake(deepest.offset, f"this nests deeper than the limit of {MAX_DEPTH}")
    reads_headers = any(part.reads_headers for part in parts)
    return Part(node, kind, parts[0].offset, deepest.depth + 1, reads_headers)


def _any(conditions: list[Node]) -> Node:
    return conditions[0] if len(conditions) == 1 else Junction(conditions, TRUE)


def _comparison(left: Part, operator: str, right: Part) -> Node:
    """Ids are equal if any of their spellings are, and differ only if none are."""
    pairs = [(one, other) for one in left.spellings() for other in right.spellings()]
    found = _any([Comparison(one, operator, other) for one, other in pairs])
    if operator != "<>" or len(pairs) == 1:
        return found
    return Junction([found, Not(_comparison(left, "=", right))], FALSE)


def _junction(parts: tuple[Part, ...], deciding: int) -> Part:
    return _above(Junction([part.of_kind(bool) for part in parts], deciding), bool, *parts)


def _predicate(node: Node, negated: Token | None, operand: Part) -> Part:
    return _above(Not(node) if negated else node, bool, operand)


def _unquote(token: Token) -> str:
    quote = token[0]
    return token[1:-1].replace(2 * quote, quote)
