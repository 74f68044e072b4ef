"""The advice with which an error ends, and how each tool spells the options in it.

An error crosses the wire as text. A router spells options as `force=true`, which the admin tool of
every release accepts, and the tool that shows the error puts its own spelling in their place.
"""

import re
from collections.abc import Callable
from typing import Final

import attrs

from parleymq.stacks.model.errors import ParleyError

Spelling = Callable[[str, str], str]
"""It takes an option's name and a placeholder for its value, which is empty for a flag."""


def on_the_wire(name: str, value: str) -> str:
    return "-Dswiftmq.mgmt.version" if name == "version" else f"{name}={value or 'true'}"


def in_python(name: str, value: str) -> str:
    return f"{name}={'...' if value else True}"


def on_the_command_line(name: str, value: str) -> str:
    if name == "version":
        return on_the_wire(name, value)
    return f"--{name.replace('_', '-')} {value}".rstrip()


def in_the_explorer(name: str, value: str) -> str:
    if name == "version":
        return on_the_wire(name, value)
    return f'"{name.replace("_", " ").capitalize()}"'


def in_the_http_api(name: str, value: str) -> str:
    """RabbitMQ's API has none of these options."""
    return f"{on_the_command_line(name, value)} in parleymq admin"


@attrs.frozen
class Hint:
    template: str
    """A flag is written `{force}`, and an option with a value `{count N}`."""
    first_wording: str
    """This is what routers of 0.1.0 send."""

    def spelt(self, spelling: Spelling) -> str:
        return re.sub(r"{(\w+) ?(\w*)}", lambda found: spelling(found[1], found[2]), self.template)

    def __str__(self) -> str:
        return self.spelt(on_the_wire)


FORCE: Final = Hint("{force} retires it anyway", "force retires it anyway")
PIN: Final = Hint(
    "to show that it can do without, pin another version with {version N}",
    "to show that it can do without, pin another version with -Dswiftmq.mgmt.version",
)
SKIP_UNSUPPORTED: Final = Hint(
    "{dry_run} lists what is not supported, and {skip_unsupported} imports the rest",
    "a dry run lists what is not supported, and there is an option to skip it",
)
DISCARD: Final = Hint("move them, or lose them with {discard}", "move them, or discard them")
VIEW_LESS: Final = Hint("ask for less with {count N} or {body_bytes N}", "ask for less")
MATCH: Final = Hint("list fewer with {match PATTERN}", "match fewer names")
_HINTS: Final = (FORCE, PIN, SKIP_UNSUPPORTED, DISCARD, VIEW_LESS, MATCH)


def respell(error: ParleyError, spelling: Spelling) -> ParleyError:
    """Change the spelling of the error's hint, and return the error.

    Only its end is looked at, since the rest may quote names.
    """
    text = str(error)
    for hint in _HINTS:
        for ending in (str(hint), hint.first_wording, hint.spelt(in_python)):
            if text.endswith(f"; {ending}"):
                error.args = (text.removesuffix(ending) + hint.spelt(spelling),)
    return error
