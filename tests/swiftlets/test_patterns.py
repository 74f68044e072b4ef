import random
import re

import pytest

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.swiftlets.kernel.patterns import check_pattern, is_found

PATTERNS = [r"^(?!amq\.).*", "^a|b$", r"(?i)^AMQ\.", r"(.)\1", r"(?<!a)b", r"^\w+$", "", "^$"]


@pytest.mark.parametrize("pattern", [*PATTERNS, "(?x) a b # comment", r"^(\w|\.)*$"])
def test_a_pattern_is_searched_for(pattern):
    choices = random.Random(1).choices
    for length in (*range(6), 60) * 20:
        name = "".join(choices(["a", "b", "amq.", "é", "\n"], k=length))
        assert is_found(pattern, name) == bool(re.search(pattern.encode(), name.encode())), name


@pytest.mark.parametrize("pattern", ["(a+)+$|!", r"^(\w+\.?)+$|!", "(a|a){0,13}[bc]|!"])
def test_a_search_that_takes_too_long_finds_nothing(pattern, caplog):
    assert is_found(pattern, "aaa!")
    assert not is_found(pattern, "a" * 254 + "!")
    assert "match limit exceeded" in caplog.text


@pytest.mark.parametrize("pattern", ["(", "a)(b", "(*LIMIT_MATCH=9999999)a", "\ud800"])
def test_a_bad_pattern_is_refused_and_matches_nothing(pattern):
    with pytest.raises(PreconditionFailed, match="it is not valid"):
        check_pattern(pattern, "it")
    assert not is_found(pattern, "ab")


@pytest.mark.parametrize("pattern", [r"^[\u4e00-\u9fff]\w$", r"^\N{U+65E5}.$", r"^(?<名>日).$"])
def test_a_pattern_that_only_fits_characters_matches_them(pattern):
    check_pattern(pattern, "it")
    assert is_found(pattern, "日本")
    assert not is_found(pattern, "ab")
