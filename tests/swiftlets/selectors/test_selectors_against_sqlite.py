"""The same text is a selector and a SQLite expression.

The two differ on unlike types and on dividing a float by zero, so neither is generated.
"""

import contextlib
import itertools
import os
import random
import sqlite3

import pytest

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.swiftlets.selectors.compiler import SelectorCompiler
from tests.support.selecting import message_with, truth

SELECTORS = int(os.environ.get("SOAK_SELECTORS", "1000"))
LETTERS = "abA_%'!é😀\n"


@pytest.fixture
def sqlite():
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("PRAGMA case_sensitive_like = ON")
        yield connection


class Writer:
    """Leaves out most brackets, so that precedence is compared too."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def word(self, letters=LETTERS):
        return "".join(self.random.choices(letters[: self.pick(2, 99)], k=self.random.randrange(4)))

    def text(self):
        return "'" + self.word().replace("'", "''") + "'"

    def number(self, depth):
        if depth == 0:
            return self.pick("i", "j", "x", "0", "2", "3", "1.5", "2e0", "0x2")
        one, other = self.number(depth - 1), self.number(self.random.randrange(depth))
        divided = f"{one} / {self.pick('2', '-3', '0.5')}"
        return self.pick(
            f"{one} {self.pick(*'+-*')} {other}", divided, "(i / j)", f"({one})", f"- {one}", other
        )

    def pattern(self):
        parts = self.random.choices(
            ["a", "b", "%", "%", "_", "!%", "!_", "!!", "é"], k=self.pick(1, 2, 3)
        )
        return "'" + "".join(parts) + "'" + self.pick("", " ESCAPE '!'")

    def predicate(self):
        negated = self.pick("", " NOT")
        a, b, c = (self.number(self.random.randrange(3)) for _ in range(3))
        return self.pick(
            f"{a} {self.pick('=', '<>', '<', '<=', '>', '>=')} {b}",
            f"{a}{negated} BETWEEN {b} AND {c}",
            f"s {self.pick('=', '<>')} {self.pick('t', self.text)}",
            f"s{negated} IN ({self.text()}, {self.text()})",
            f"i{negated} IN (1, -2, 3.0)",
            f"t{negated} LIKE {self.pattern()}",
            f"{self.pick('s', 'p', a)} IS{negated} NULL",
            self.pick("p", "q", "p = q", "p <> TRUE", "FALSE"),
        )

    def condition(self, depth):
        if depth == 0:
            return self.predicate()
        one, other = self.condition(depth - 1), self.condition(self.random.randrange(depth))
        return self.pick(f"{one} AND {other}", f"{one} or {other}", f"NOT {one}", f"({one})")

    def row(self):
        whole = range(-4, 5)
        row = {"i": self.pick(*whole), "j": self.pick(*whole), "x": self.pick(*whole) / 2}
        row |= {"s": self.word(), "t": self.word()}
        row |= {"p": self.pick(True, False), "q": self.pick(True, False)}
        return {name: None if self.random.random() < 0.2 else v for name, v in row.items()}


def test_random_selectors_agree(sqlite):
    writer, compiler, seen = Writer(1), SelectorCompiler(), set()
    rows = [writer.row() for _ in range(40)]
    messages = [message_with({k: v for k, v in row.items() if v is not None}) for row in rows]
    sqlite.execute("CREATE TABLE messages (i, j, x, s, t, p, q)")
    sqlite.executemany("INSERT INTO messages VALUES (:i, :j, :x, :s, :t, :p, :q)", rows)
    for _ in range(SELECTORS):
        text = writer.condition(writer.random.randrange(5))
        expected = [answer for (answer,) in sqlite.execute(f"SELECT {text} FROM messages")]
        assert [truth(compiler, text, message) for message in messages] == expected, text
        seen.update(expected)
    assert seen == {0, 1, None}


def test_every_short_pattern_agrees(sqlite):
    def words(letters, longest):
        return [
            "".join(w) for n in range(longest + 1) for w in itertools.product(letters, repeat=n)
        ]

    compiler, texts = SelectorCompiler(), words("ab", 6)
    messages = [message_with({"s": text}) for text in texts]
    sqlite.execute("CREATE TABLE messages (s)")
    sqlite.executemany("INSERT INTO messages VALUES (?)", [(text,) for text in texts])
    for pattern in words("ab_%", 4):
        for text in (f"s LIKE '{pattern}'", f"s LIKE '%{pattern}%'"):
            expected = [answer for (answer,) in sqlite.execute(f"SELECT {text} FROM messages")]
            assert list(map(compiler.compile(text).matches, messages)) == expected, text


def test_a_mangled_selector_is_refused_or_evaluates():
    writer, compiler, refused = Writer(2), SelectorCompiler(), 0
    for _ in range(SELECTORS):
        text = writer.condition(2)
        at = writer.random.randrange(len(text))
        text = text[:at] + writer.pick(*"()'\",.-=\0 s1", "", " NOT ") + text[at + 1 :]
        try:
            selector = compiler.compile(text)
        except PreconditionFailed as error:
            refused += "position" in str(error)
        else:
            assert selector.matches(message_with(writer.row())) in (True, False)
    assert refused > SELECTORS // 4
