"""Splits a script into commands. They end at `;` or a line's end, and `#` begins a comment.

Quotes hold a word together. In single quotes everything is literal. Elsewhere a backslash escapes
a quote, a space, `;`, `#` or itself, or spells a character as the output does: `\\n`, `\\x1b`,
`\\u202e`. Any other stays, so that a regular expression keeps its meaning.
"""

import re
from collections.abc import Iterator
from typing import Final

import attrs

from parleymq.cli.terminal import printable
from parleymq.stacks.model.errors import PreconditionFailed

_TOKEN: Final = re.compile(
    r"""(?P<end>;)|(?P<comment>\#.*)|(?P<word>(?:[^\s;'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*+")++)|\S"""
)
_PIECE: Final = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*)"|((?:[^'"\\]|\\.)+)""")
_ESCAPE: Final = re.compile(r"""\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|([nrt'" ;#\\]))""")
_LETTERS: Final = {"n": "\n", "r": "\r", "t": "\t"}


class UsageError(PreconditionFailed):
    pass


@attrs.frozen
class Word:
    text: str
    key: str = ""
    """The key of `key=value` or `--key`, if it is not in quotes. `text` is then the value."""
    option: bool = False
    """Whether the word is a bare `--key`, whose value may be the next word."""
    spelling: str = ""
    """The key as it was typed, for errors."""


@attrs.frozen
class Statement:
    line: int
    words: list[Word]


class ScriptError(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


def parse(script: str) -> list[Statement]:
    """Parse the whole script first, so that none of it runs if a quote is left open."""
    return [
        Statement(number, words)
        for number, line in enumerate(script.split("\n"), 1)
        for words in _statements(line, number)
        if words
    ]


def quoted(text: str) -> str:
    """Quote text, where necessary, so that `parse` reads it back as one word."""
    if re.fullmatch(r"[\w/.:@>+-]+", text) and not text.startswith("--"):
        return text
    return '"' + printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def _statements(line: str, number: int) -> Iterator[list[Word]]:
    words: list[Word] = []
    for token in _TOKEN.finditer(line):
        if token["word"]:
            words.append(_word(token["word"]))
        elif token["end"]:
            yield words
            words = []
        elif not token["comment"]:
            raise ScriptError(number, "a quote is not closed, or the line ends in a backslash")
    yield words


def _word(raw: str) -> Word:
    if keyed := re.fullmatch(r"--([a-z][a-z_-]*)(?:=(.*))?", raw):
        key, value = keyed.groups()
        return Word(_unquote(value or ""), key.replace("-", "_"), value is None, f"--{key}")
    if keyed := re.fullmatch(r"([a-z][a-z0-9_-]*)=(.*)", raw):
        return Word(_unquote(keyed[2]), keyed[1].replace("-", "_"), spelling=keyed[1])
    return Word(_unquote(raw))


def _unquote(raw: str) -> str:
    return "".join(
        piece[1] if piece[1] is not None else _ESCAPE.sub(_unescape, piece[2] or piece[3] or "")
        for piece in _PIECE.finditer(raw)
    )


def _unescape(found: re.Match[str]) -> str:
    return _LETTERS.get(found[3], found[3]) or chr(int(found[1] or found[2], 16))
