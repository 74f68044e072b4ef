"""What a guard remembers must never give another answer than a search would."""

import random

import pytest

from parleymq import AccessRefused
from parleymq.swiftlets.auth.topic_permissions import TopicPermission, key_patterns, matches_any
from parleymq.swiftlets.broker.key_guard import KeyGuard

PIECES = [
    *("a", "b", r"\.", ".", ".*", "a+", "a++", "b?", "[ab]", "[^a]", "(a|b)", "(?:ab)*", "|", "^"),
    *("$", ".*$", r"\.*$", r"\b", r"\B", r"\w", r"\z", "(?!b)", "(?=a)", "a{2}", r"\\", "é"),
    *("(a|ab)", "(b+|$)", "[^.]+", "[a-b.-]*", "a{1,2}", ".+", "a*?", r"(?>(?s:.*?)\.b)", r"\d?"),
]


def test_it_agrees_with_a_search_whatever_came_before():
    chance, answers = random.Random(20), set()
    for _ in range(1500):
        patterns = tuple(
            "".join(chance.choices(PIECES, k=chance.randint(1, 4)))
            for _ in range(chance.randint(1, 2))
        )
        guard = KeyGuard(patterns, "exchange", "user")
        for _ in range(25):
            key = "".join(chance.choices("aab.\né", k=chance.randint(0, 4)))
            try:
                guard.check(key)
                allowed = True
            except AccessRefused:
                allowed = False
            assert allowed == matches_any(patterns, key), (patterns, key)
            answers.add(allowed)
    assert answers == {True, False}


@pytest.mark.parametrize(
    "pattern",
    [
        r"^ann\.[a-z]+\.\d+$",
        r"^(bob|ann)\.[^.]+\.[\w-]{1,36}$",
        r"^ann\..*\.\d\d$",
        r"^ann\.(?>(?s:.*?)\.17)\z",
    ],
)
def test_a_common_pattern_allows_a_new_key_without_a_search(pattern, monkeypatch):
    monkeypatch.setattr("parleymq.swiftlets.kernel.patterns._cached_search", lambda *_: False)
    KeyGuard((pattern,), "exchange", "user").check("ann.sales.17")


@pytest.mark.parametrize("pattern", ["(a+)+$", "(a|aa)*$", ".*" * 20 + "b$", "a*" * 20 + "b$"])
def test_a_pattern_that_backtracks_is_still_bounded(pattern):
    with pytest.raises(AccessRefused):
        KeyGuard(("^" + pattern,), "exchange", "user").check("a" * 254 + "!")


@pytest.mark.parametrize(
    ("user", "right", "key", "allowed"),
    [
        ("a.b", "write", "v.a.b.x", True),
        ("a.b", "write", "v.axb.x", False),
        (".*", "write", "v.other.x", False),
        ("{vhost}", "write", "v.v.x", False),
        ("zoë", "read", "v.zoë.#", True),
        ("#", "read", "v.#.x", False),
    ],
)
def test_a_name_stands_only_for_itself(user, right, key, allowed):
    topic = TopicPermission(exchange="x", **{right: r"^{vhost}\.{username}\."})
    patterns = key_patterns([topic], right, "x", {"username": user, "vhost": "v"})
    assert matches_any(patterns, key) == allowed
