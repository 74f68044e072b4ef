"""Permissions match as the regular expressions of RabbitMQ's Erlang do."""

import random
import subprocess
from pathlib import Path

import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.swiftlets.kernel.patterns import check_pattern, is_found
from testbed import programs

CLASSES = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit"
ATOMS = [
    *[
        r".",
        r"\w",
        r"\W",
        r"\s",
        r"\S",
        r"\d",
        r"\D",
        r"\b",
        r"\B",
        r"\h",
        r"\pL",
        r"[^\w]",
        r"[\W.]",
        r"[\w-]",
        r"[^\S]",
        r"[]\w]",
        r"[\b]",
        r"\Q\w\E",
        r"(?#[)",
    ],
    *[
        r"\x{2e}",
        r"[^\x{2e}]",
        r"\xc3",
        r"\x9",
        r"[\x80-\xff]",
        r"\\w",
        r"é",
        r"[äü]",
        r"[^日]",
        r"(?i:É)",
        r"(?!\w)",
        r"[[:<:]]",
        r"[[:>:]]",
        r"[^[:ascii:]]",
        r"(?i)[[:^lower:]]",
        r"(?i:[^[:upper:]])[[:upper:]]",
        r"(?i)(?-i:[[:^lower:]])",
    ],
    *(f"[[:{negated}{name}:]]" for name in CLASSES.split() for negated in ("", "^")),
]
LETTERS = "aZ7_.- \t]\\wéêÉäüµªà²日本𐐀\x85\xa0"
ERLANG = """
{ok, Cases} = file:consult("cases"),
[io:format("~s~n", [re:run(Name, Pattern, [{capture, none}])]) || {Pattern, Name} <- Cases], halt().
"""


def test_patterns_find_what_erlang_finds(tmp_path):
    erlang = Path(programs.require("rabbitmq-server")).with_name("erl")
    draw, cases = random.Random(1), []
    for _ in range(600):
        atoms = draw.choices(ATOMS, k=draw.randint(1, 3))
        body = "".join(f"(?:{atom}){draw.choice(['', '', '+', '{2}'])}" for atom in atoms)
        pattern = draw.choice(["{}", "^{}", "{}$", "^{}$", "(?i)^{}"]).format(body)
        cases += [(pattern, "".join(draw.choices(LETTERS, k=n))) for n in (1, 1, 2, 2, 3) * 2]
    binaries = ([f"<<{','.join(map(str, text.encode()))}>>" for text in case] for case in cases)
    (tmp_path / "cases").write_text("".join(f"{{{a},{b}}}.\n" for a, b in binaries))
    answers = subprocess.check_output([erlang, "-noshell", "-eval", ERLANG], cwd=tmp_path).split()
    assert answers.count(b"match") > 500
    pairs = zip(cases, answers, strict=True)
    wrong = [case for case, answer in pairs if is_found(*case) != (answer == b"match")]
    assert not wrong, wrong


@pytest.mark.parametrize("pattern", ["^a{,2}$", "^a{1, 2}$", r"(?i)^\p{Lu}", r"(?i:[^\P{Lu}])"])
def test_a_pattern_that_would_match_more_than_in_erlang_is_refused(pattern):
    with pytest.raises(parleymq.PreconditionFailed, match="RabbitMQ"):
        check_pattern(pattern, "it")
    assert not is_found(pattern, "a")


@pytest.mark.parametrize("pattern", ["^a{0,2}$", "[a{,2}]", r"(?i:x)?\p{Ll}", r"a|\{,2}|{,}"])
def test_a_pattern_that_only_looks_like_one_of_those_is_taken(pattern):
    check_pattern(pattern, "it")
    assert is_found(pattern, "a")


def test_an_imported_permission_grants_no_more_than_it_did():
    rights = dict.fromkeys(("configure", "write", "read"), r"^\w+\.x$")
    with parleymq.Router(admin_password="pw") as router:
        with Admin(f"smqp://admin:pw@127.0.0.1:{router.port}") as admin:
            admin.create("/users/ann", password="pw")
            admin.import_definitions({"permissions": [{"user": "ann", "vhost": "/", **rights}]})
        with parleymq.connect(f"smqp://ann:pw@127.0.0.1:{router.port}") as connection:
            connection.session().send("orders.x", "allowed")
            for name in ("日本.x", "ü.x"):
                with pytest.raises(parleymq.AccessRefused):
                    connection.session().send(name, "refused")
