"""The interactive shell: a prompt with completion and history."""

import os
import re
from collections.abc import Iterator
from pathlib import Path as FilePath
from typing import Final

import click
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory

from parleymq.cli.terminal import printable
from parleymq.stacks.mgmt.engine.paths import Path

from .help import current_commands
from .interpreter import FAILURES, Interpreter
from .language import ScriptError, parse, quoted
from .runner import run_statements

_MAY_HOLD_A_SECRET: Final = r"(?i)password|secret|token|://[^/\s]*:\S*@"
_MAX_COMPLETIONS: Final = 1000


class _History(FileHistory):
    def store_string(self, string: str) -> None:
        if not re.search(_MAY_HOLD_A_SECRET, string):
            super().store_string(string)


class _TreeCompleter(Completer):
    def __init__(self, tool: Interpreter) -> None:
        self._tool = tool

    def get_completions(
        self, document: Document, complete_event: CompleteEvent
    ) -> Iterator[Completion]:
        *before, typed = re.split(r"\s+", document.text_before_cursor.rpartition(";")[2].lstrip())
        start = typed.lstrip("\"'")
        try:
            found = [c for c in self._candidates(before, start) if c.startswith(start)]
        except FAILURES:
            return  # The command itself will say what is wrong.
        for text in sorted(set(found))[:_MAX_COMPLETIONS]:
            spelt = text if re.fullmatch(r"[\w-]+=|--[a-z-]+", text) else quoted(text)
            yield Completion(spelt, -len(typed), display=printable(text))

    def _candidates(self, before: list[str], typed: str) -> Iterator[str]:
        tool = self._tool
        verb, *words = (before[1:] if before[:1] == ["all"] else before) or [""]
        if not verb or (verb == "help" and not typed.startswith("/")):
            yield from ("all", *(name for builtin in tool.builtins for name in builtin.names))
            yield from (
                c["name"] for each in tool.router.describe() for c in current_commands(each)
            )
        elif typed.startswith("-"):
            for builtin in tool.builtins:
                if verb in builtin.names:
                    yield from re.findall(r"--[a-z-]+", builtin.usage)
        elif verb in ("sr", "use", "wr", "wait", "login"):
            yield from tool.admin.router_names()
        elif verb == "vhost":
            yield from self._names("vhosts")
        elif words:
            yield from self._keys(verb, tool.resolve(words[0].strip("\"'")))
        else:
            yield from self._paths(typed)
            if tool.path.name:
                yield from self._keys(verb, tool.path)

    def _paths(self, typed: str) -> Iterator[str]:
        here = self._tool.path.collection
        lead = "/" if typed.startswith("/") else ""
        collection, slash, _ = typed.removeprefix("/").partition("/")
        if here and not lead:
            yield from self._names(here)
        elif slash:
            yield from (f"{lead}{collection}/{name}" for name in self._names(collection))
        else:
            yield from (lead + each["name"] for each in self._tool.router.describe())
            if not lead:
                yield from self._names("queues")

    def _names(self, collection: str) -> list[str]:
        return [row["name"] for row in self._tool.router.list(f"/{collection}", ["name"])]

    def _keys(self, verb: str, path: Path) -> Iterator[str]:
        declared = self._tool.router.describe(str(path))[0]
        for command in declared["commands"]:
            if command["name"] == verb:
                yield from (f"{each['name']}=" for each in command["parameters"])
        for each in declared["properties"]:
            at_creation = verb in ("new", "create") and each["given"] != "never"
            if at_creation or (verb == "set" and each["given"] == "any time"):
                yield f"{each['name']}="


def _history() -> _History:
    state = os.environ.get("XDG_STATE_HOME") or FilePath.home() / ".local" / "state"
    file = FilePath(state, "parleymq", "admin-history")
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.touch(0o600)
    return _History(file)


def _prompt(tool: Interpreter) -> str:
    vhost = "" if tool.router.vhost == "/" else f"[{tool.router.vhost}]"
    return printable(f"{tool.router.name}{vhost}{tool.path if tool.path.collection else ''}> ")


def run_shell(tool: Interpreter, as_json: bool) -> None:
    admin = tool.admin
    click.echo(
        f"Connected to {printable(admin.name)} (release {admin.release}, mgmt {admin.version})."
        " Tab completes, `help` explains, Ctrl-D leaves."
    )
    session: PromptSession[str] = PromptSession(
        history=_history(), completer=_TreeCompleter(tool), complete_while_typing=False
    )
    while True:
        try:
            run_statements(tool, parse(session.prompt(_prompt(tool))), as_json)
        except ScriptError as error:
            click.secho(f"error: {printable(str(error))}", fg="red", err=True)
        except (KeyboardInterrupt, click.Abort):
            click.echo()
        except EOFError:
            return
