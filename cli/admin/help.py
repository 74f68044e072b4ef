"""Help, from the tool's own commands and from what the selected router declares."""

from collections.abc import Iterator
from typing import Any

from parleymq.stacks.model.errors import NotFound

from .interpreter import Interpreter
from .language import UsageError

_COLUMN = 24


def help_text(tool: Interpreter, topic: str) -> str:
    if topic.startswith("/") and topic != "/":
        return "\n".join(_collection(tool.router.describe(topic)[0]))
    for builtin in tool.builtins:
        if topic in builtin.names + builtin.former_names:
            return f"{' | '.join(builtin.names)} {builtin.usage}\n  {builtin.summary}"
    collections = tool.router.describe()
    if topic in ("", "/", "all"):
        return "\n".join(_overview(tool, collections))
    lines = [
        line
        for collection in collections
        for command in collection["commands"]
        if command["name"] == topic
        for line in _command(collection, command)
    ]
    try:
        return "\n".join(lines or _collection(tool.router.describe(str(tool.resolve(topic)))[0]))
    except NotFound as error:
        raise UsageError(f"there is no command or entity {topic!r}") from error


def current_commands(collection: dict[str, Any]) -> list[dict[str, Any]]:
    return [command for command in collection["commands"] if not command.get("superseded")]


def _line(term: str, text: str) -> str:
    return f"  {term:<{_COLUMN}} {text}"


def _overview(tool: Interpreter, collections: list[dict[str, Any]]) -> Iterator[str]:
    yield "Commands:"
    for builtin in tool.builtins:
        yield _line(", ".join(builtin.names), builtin.summary)
    yield _line("all COMMAND", "Run a command on every router.")
    yield "Commands of entities, as in `purge orders` or `purge /queues/orders`:"
    for collection in collections:
        if names := [command["name"] for command in current_commands(collection)]:
            yield _line(f"/{collection['name']}", ", ".join(names))
    yield "`lc /` lists the paths. `help COMMAND` and `help /queues` say more."


def _collection(collection: dict[str, Any]) -> Iterator[str]:
    yield f"/{collection['name']}: {collection['summary']}"
    yield from map(_property, collection["properties"])
    for command in current_commands(collection):
        yield from _command(collection, command)


def _property(declared: dict[str, Any]) -> str:
    given = {"at creation": ", for new", "any time": ", for new and set"}.get(declared["given"], "")
    return _line(declared["name"], f"{declared['summary']} ({declared['type']}{given})")


def _command(collection: dict[str, Any], command: dict[str, Any]) -> Iterator[str]:
    path = f"/{collection['name']}" + ("" if collection["single"] else "/NAME")
    parameters = command["parameters"]
    words = [p["name"].upper() if p["required"] else f"[{p['name']}=...]" for p in parameters]
    yield f"{' '.join([command['name'], path, *words])}: {command['summary']}"
    for each in parameters:
        yield _line(each["name"], f"{each['summary']} ({each['type']})")
