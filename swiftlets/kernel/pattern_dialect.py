r"""Spells a pattern so that PCRE2 reads it as Erlang's PCRE does.

RabbitMQ matches the UTF-8 bytes of a name, and Erlang gives each byte the classes of the Latin-1
character with that code. Our library has other tables, so each class is written out as ranges. It
also reads `\x{41}` and `\x9` as plain letters, so those become octal.
"""

import re
from typing import Final

_UPPER: Final = r"A-Z\xc0-\xd6\xd8-\xde"
_LOWER: Final = r"a-z\xaa\xb5\xba\xdf-\xf6\xf8-\xff"
_CLASSES: Final = {
    "alnum": f"0-9{_UPPER}{_LOWER}",
    "alpha": _UPPER + _LOWER,
    "ascii": r"\x00-\xff",  # Erlang's tables take every byte for one.
    "blank": r"\t ",
    "cntrl": r"\x00-\x1f\x7f-\x9f",
    "digit": "0-9",
    "graph": r"!-~\xa0-\xff",
    "lower": _LOWER,
    "print": r" -~\xa0-\xff",
    "punct": r"!-/:-@\[-`{-~\xa0-\xa9\xab-\xb4\xb6-\xb9\xbb-\xbf\xd7\xf7",
    "space": r"\t-\r ",
    "upper": _UPPER,
    "word": f"0-9_{_UPPER}{_LOWER}",
    "xdigit": "0-9A-Fa-f",
}
_SHORTHANDS: Final = {
    r"\w": "[:word:]",
    r"\W": "[:^word:]",
    r"\s": "[:space:]",
    r"\S": "[:^space:]",
}
_WORD: Final = f"[{_CLASSES['word']}]"
_BOUNDARIES: Final = {
    r"\b": f"(?(?<={_WORD})(?!{_WORD})|(?={_WORD}))",
    r"\B": f"(?(?<={_WORD})(?={_WORD})|(?!{_WORD}))",
    "[[:<:]]": f"(?<!{_WORD})(?={_WORD})",
    "[[:>:]]": f"(?<={_WORD})(?!{_WORD})",
}
_TOKEN: Final = re.compile(
    r"""\\Q.*?(?:\\E|\Z) | \\x(?:\{[0-9A-Fa-f]+\}|[0-9A-Fa-f]{0,2}) | \\c. | \\.
    | \[\[:[<>]:\]\] | \[:\^?[a-z]+:\] | .""",
    re.VERBOSE | re.DOTALL,
)
_OPENING: Final = re.compile(r"\[\^?\]?")
_COMMENT: Final = re.compile(r"\(\?#[^)]*\)?")
_ANY_COMMENT: Final = re.compile(r"\(\?#[^)]*\)?|#[^\n]*")
_EXTENDED: Final = re.compile(r"\(\?[a-zA-Z]*x")
_GROUP: Final = re.compile(r"\((?:\?(\^?[a-zA-Z]*)(?:-([a-zA-Z]*))?([:)]))?")
_LOOSE_COUNT: Final = re.compile(r"\{(?!\d+(,\d*)?\})[ \t,]*\d[\d \t,]*\}")
_CASE_PROPERTY: Final = re.compile(r"\\[pP]\{\^?L[ltu]\}")


def for_bytes(pattern: str) -> str | None:
    r"""Rewrite a pattern so that it matches bytes.

    Returns None if it has an escape such as `\u65e5`, which names a character.
    Raises ValueError for what PCRE2 cannot be made to read as Erlang does.
    """
    comments = _ANY_COMMENT if _EXTENDED.search(pattern) else _COMMENT
    pieces, position, in_class = [], 0, False
    caseless = [False]  # One for each open group.
    while position < len(pattern):
        found = _TOKEN.match(pattern, position)
        assert found is not None
        piece = found[0]
        if piece == r"\u":
            return None
        if caseless[-1]:
            if _CASE_PROPERTY.match(pattern, position):
                raise ValueError(r"RabbitMQ does not apply (?i) to \p{Lu} and its like; use (?-i)")
            piece = re.sub(r"^(\[:\^?)(lower|upper)", r"\1alpha", piece)
        if in_class:
            in_class, piece = piece != "]", _member(piece)
        elif count := _LOOSE_COUNT.match(pattern, position):
            raise ValueError(f"RabbitMQ takes {count[0]} for text; write a count as {{0,2}} is")
        elif piece in _BOUNDARIES:
            piece = _BOUNDARIES[piece]
        elif piece in _SHORTHANDS:
            piece = f"[{_member(piece)}]"
        elif piece.startswith(r"\x"):
            piece = _member(piece)
        elif other := comments.match(pattern, position) or _OPENING.match(pattern, position):
            # A named class outside brackets is left whole, for the library to refuse.
            found = found if piece.startswith("[:") else other
            piece, in_class = found[0], piece == "["
        elif piece == ")" and len(caseless) > 1:
            caseless.pop()
        elif group := _GROUP.match(pattern, position):
            on, off = group[1] or "", group[2] or ""
            caseless.append("i" not in off and ("i" in on or (caseless[-1] and "^" not in on)))
            if group[3] == ")":
                # Flags without a pattern hold for the rest of the group around them.
                caseless[-2] = caseless[-1]
        pieces.append(piece)
        position = found.end()
    return "".join(pieces)


def _member(token: str) -> str:
    """Rewrite a token for use inside a character class."""
    if token.startswith(r"\x"):
        return rf"\o{{{int(token[2:].strip('{}') or '0', 16):o}}}"
    named = re.fullmatch(r"\[:(\^?)(\w+):\]", _SHORTHANDS.get(token, token))
    if named is None or named[2] not in _CLASSES:
        return token
    runs = re.finditer(f"[{named[1]}{_CLASSES[named[2]]}]+", bytes(range(256)).decode("latin-1"))
    # The empty class in front keeps a hyphen before it from making a range.
    return r"\P{Any}" + "".join(rf"\x{run.start():02x}-\x{run.end() - 1:02x}" for run in runs)
