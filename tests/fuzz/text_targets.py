"""Targets for what people write: selectors, admin scripts, URLs and JSON."""

import contextlib
import json
import tempfile
from pathlib import Path
from unittest import mock

from parleymq.admin.files import read_definitions
from parleymq.cli import json_lines
from parleymq.cli.admin import language
from parleymq.cli.admin.arguments import Arguments, seconds, whole_number
from parleymq.client.outgoing import Outgoing
from parleymq.stacks.kit import urls
from parleymq.stacks.mgmt.engine import paths, sealed
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.formats.native.format import check_properties, kind_of, unpack_body
from parleymq.swiftlets.selectors.compiler import SelectorCompiler
from tests.fuzz import seeds
from tests.fuzz.edits import Script, chosen
from tests.fuzz.target import raw, scripted
from tests.support.selecting import message_with

_ATOMS = [
    *("n", "s", "price", "big", "nan", "none", "JMSPriority", "JMSTimestamp", "JMSType", "TRUE"),
    *("0", "1", "-1", "09", "0x7fffffffffffffff", "9" * 30, "9" * 5000, "1e308", "1e999", ".5f"),
    *("''", "'a%_'", "'\\'", "'''", '"n"', "NULL", "(", ")", "(" * 400, "NOT " * 400, "-" * 900),
]
_OPERATORS = ["+", "-", "*", "/", "=", "<>", "<", ">=", "AND", "OR", "LIKE", "ESCAPE", "BETWEEN"]
_OPERATORS += ["IN (", ",", "IS", "IS NOT", "NOT LIKE", ") AND (", ""]
_SELECTORS = [
    seeds.SELECTOR,
    "s LIKE '%a_c%' OR s LIKE 'a%b%c' OR s LIKE 'abc'",
    "s NOT LIKE '%a_c%\\_' ESCAPE '\\' AND \"x-a\" IS NOT NULL AND s IN ('a', 'b''c')",
    "NOT (price / -0x1F BETWEEN 1_0L AND .5e+3f) OR JMSXGroupID <> 'g' OR JMSRedelivered = TRUE",
]
_VALUES = {"s": "abc", "big": 10**400, "nan": float("nan")}


@raw(lambda: [text.encode() for text in _SELECTORS])
def selectors(data):
    """The input as text, and as a choice of words."""
    message = message_with(seeds.headers() | _VALUES)
    words = [chosen(_OPERATORS if at % 2 else _ATOMS, [byte]) for at, byte in enumerate(data[:99])]
    for text in (data.decode(errors="replace"), *(" ".join(words[:n]) for n in (3, 5, 7, 99))):
        with contextlib.suppress(ParleyError):
            SelectorCompiler().compile(text).matches(message)


_SCRIPT = r"""new /queues/"a b" max_length=5 --overflow reject-publish; ls ../.. # comment
set '/users/\x' tags="a\x1b\u202e\"" --force --count=12; wait 1.5"""


@raw(lambda: [_SCRIPT.encode()])
def admin(data):
    text = data.decode(errors="replace")
    (statement,) = language.parse(f"say {language.quoted(text)}")
    assert statement.words[1:] == [language.Word(text)]
    with contextlib.suppress(language.ScriptError):
        for statement in language.parse(text):
            with contextlib.suppress(ParleyError):
                sealed.pack(Arguments.of(statement.words, ["force"]).named)
            for word in statement.words:
                for read in (seconds, whole_number, lambda text, _: paths.Path("a").join(text)):
                    with contextlib.suppress(ParleyError):
                        read(word.text, "it")


_URLS = [
    b"smqps://ann:p%40ss@one:5672,[::1]:1/a%2Fb?version=610&heartbeat=5&password_file=f",
    b"smqp://host",
    b"queue:topic:a@@b@router",
]


@raw(lambda: _URLS)
def addresses(data):
    """URLs and destinations."""
    text = data.decode(errors="replace")
    with contextlib.suppress(urls.UrlError), mock.patch.object(urls, "read_secret", str):
        urls.Url.parse(text)
    with contextlib.suppress(ParleyError):
        destination = Destination.parse(text)
        assert Destination.parse(str(destination)) == destination


_LINE = {
    "body": {
        "a": [1.5, {"$bytes": "AAE="}, {"$map": [[1, 2]]}, {"$extension": [9, {"$bytes": ""}]}]
    },
    "properties": {"t": {"$datetime": "2020-01-02T03:04:05+01:00"}, "d": {"$decimal": "1.5"}},
    "message_id": {"$uuid": "0" * 32},
    "correlation_id": {"$float": "nan"},
    "persistent": True,
    "priority": 3,
    "ttl": 1.5,
    "delay": 2,
    "timestamp": 1.5,
    "reply_to": "q@r",
    "type": "t",
    "fields": {"a": 1},
}


@scripted()
def lines(data):
    """A line of `send --json` is refused, or gives a message that can be read."""
    for line in Script([["line", _LINE]], data).encoded(lambda _, x: json.dumps(x).encode()):
        try:
            body, options = json_lines.from_line(line.decode())
            message = Outgoing(body, **options).template.message(body, 0)
            check_properties(message.properties)
        except (TypeError, ValueError, ParleyError):
            continue
        json_lines.value_text(unpack_body(kind_of(body), message.body))


@raw(lambda: [f"// a\n/* b */ # c\n{json.dumps(seeds.DOCUMENT)}".encode(e) for e in ("u8", "u16")])
def definition_files(data):
    with tempfile.NamedTemporaryFile() as file, contextlib.suppress(ParleyError):
        Path(file.name).write_bytes(data)
        sealed.pack(read_definitions(file.name))
