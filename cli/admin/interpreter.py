"""Runs one command after another, and remembers the selected router, vhost and path."""

import contextlib
import difflib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs

from parleymq.admin import Admin, ManagedRouter
from parleymq.cli.progress import ProgressLine
from parleymq.negotiation import NegotiationError
from parleymq.stacks.kit.urls import UrlError, read_secret
from parleymq.stacks.mgmt.engine import hints
from parleymq.stacks.mgmt.engine.paths import Path
from parleymq.stacks.model.errors import AccessRefused, ParleyError

from .arguments import Arguments
from .language import UsageError, Word

FAILURES = (ParleyError, NegotiationError, UrlError, OSError)
"""The errors that fail one command but leave the tool running."""


class ExitRequested(Exception):
    """The user gave the command `exit`."""


@attrs.frozen
class LiveResults:
    """A series of results, each of which replaces the one before, as `watch` gives them."""

    results: Iterator[Any]


@attrs.frozen
class PartialResult:
    """A result from several routers, of which some have failed."""

    result: Any
    problem: str


@attrs.frozen
class Builtin:
    names: tuple[str, ...]
    usage: str
    summary: str
    run: Callable[["Interpreter", Arguments], Any]
    flags: tuple[str, ...] = ()
    allows_all: bool = True
    """Whether `all` may run this command on every router."""
    former_names: tuple[str, ...] = ()
    """Scripts for 0.1.0 use these. Help and completion leave them out."""


class Interpreter:
    def __init__(self, admin: Admin, builtins: Sequence[Builtin], progress: ProgressLine) -> None:
        self.admin = admin
        self.builtins = builtins
        self.router: ManagedRouter = admin.router(admin.name)
        self.path = Path()
        self.is_on_all = False
        """Whether the command is running under `all`."""
        self._progress = progress
        self._by_name = {
            name: builtin for builtin in builtins for name in builtin.names + builtin.former_names
        }

    def execute(self, words: Sequence[Word]) -> Any:
        try:
            return self._execute(words)
        except ParleyError as error:
            hints.respell(error, hints.on_the_command_line)
            raise
        finally:
            self._progress.clear()

    def resolve(self, text: str, command: str = "", changes: bool = False) -> Path:
        """Inside a collection a name is one of its own. At the root, the router is searched."""
        if self.is_relative(text):
            return self.path.join(text)
        return Path.parse(self.router.resolve(text, command, changes))

    def is_relative(self, text: str) -> bool:
        return bool(self.path.collection) or text.partition("/")[0] == ".."

    def _execute(self, words: Sequence[Word]) -> Any:
        verb = words[0].text
        if words[0].key:
            raise UsageError("a command must come first; `help` lists them")
        if verb == "all":
            return self._on_all(words[1:])
        if builtin := self._by_name.get(verb):
            try:
                return builtin.run(self, Arguments.of(words[1:], builtin.flags))
            except UsageError as error:
                name = verb if verb in builtin.names else builtin.names[0]
                raise UsageError(f"{error}; usage: {name} {builtin.usage}".rstrip()) from error
        return self._run_on_entity(verb, words[1:])

    def everywhere(self, action: Callable[[ManagedRouter], Any]) -> Any:
        """Run an action on every router and collect the rows, even if some routers fail."""
        rows: list[dict[str, Any]] = []
        problems = []
        for info in self.admin.routers():
            problem, result = info.problem, None
            try:
                if not problem:
                    result = action(self.admin.router(info.name, self.router.vhost))
            except FAILURES as error:
                problem = str(error)
            if problem:
                problems.append(f"{info.name}: {problem}")
                result = {"error": problem}
            for row in result if isinstance(result, list) else [result or {"ok": True}]:
                fields = row if isinstance(row, dict) else {"result": row}
                rows.append({"router": info.name} | fields)
        # A user who may not list them is told only of the routers that answer.
        with contextlib.suppress(AccessRefused):
            for name in self.admin.routers_away():
                problem = f"it is away; if it is gone for good, run `forget /routers/{name}`"
                problems.append(f"{name}: {problem}")
                rows.append({"router": name, "error": problem})
        return PartialResult(rows, "; ".join(problems)) if problems else rows

    def values(self, arguments: Arguments, declared: list[dict[str, Any]]) -> dict[str, str]:
        """The named values. A secret may come from a file, as in `password_file=FILE`."""
        values, arguments.named = arguments.named, {}
        for name in (each["name"] for each in declared if each["secret"]):
            if f"{name}_file" in values:
                if name in values:
                    raise UsageError(f"give {name} or {name}_file, not both")
                values[name] = read_secret(values.pop(f"{name}_file"))
        return values

    def _on_all(self, words: Sequence[Word]) -> Any:
        builtin = self._by_name.get(words[0].text) if words else None
        if not words or words[0].text == "all" or (builtin and not builtin.allows_all):
            raise UsageError("all takes a command that acts on one router, as in: all lc /queues")
        selected, self.is_on_all = self.router, True

        def run(router: ManagedRouter) -> Any:
            self.router = router
            return self.execute(words)

        try:
            return self.everywhere(run)
        finally:
            self.router, self.is_on_all = selected, False

    def _run_on_entity(self, verb: str, words: Sequence[Word]) -> Any:
        """Run a command that is not built in, and that the router declares for an entity."""
        command = verb.replace("-", "_")
        first = words[0].text if words and not words[0].key else ""
        path = self.path
        if first and self._begins_with_entity(command, words):
            path, words = self.resolve(first, command), words[1:]
        declared = self._declared_parameters(path, command)
        flags = [each["name"] for each in declared if each["type"] == "boolean"]
        arguments = Arguments.of(words, flags)
        values = self.values(arguments, declared)
        for name in (each["name"] for each in declared if each["name"] not in values):
            if arguments.positional:
                values[name] = arguments.positional.pop(0)
        arguments.finish()
        return self.router.run(str(path), command, **values)

    def _begins_with_entity(self, command: str, words: Sequence[Word]) -> bool:
        """In an entity's context, the first word may be a parameter of that entity's command."""
        if not self._is_entity(self.path):
            return True
        commands = self.router.describe(str(self.path))[0]["commands"]
        parameters = [p["name"] for c in commands if c["name"] == command for p in c["parameters"]]
        if not words[0].text.startswith("/"):
            return not parameters
        if command != "move" or parameters[:1] != ["to"]:
            return True
        # In `move /queues/b`, the only path is where the messages go.
        arguments = Arguments.of(words, ())
        return "to" in arguments.named or len(arguments.positional) > 1

    def _is_entity(self, path: Path) -> bool:
        return bool(path.name or (path.collection and self.router.describe(str(path))[0]["single"]))

    def _declared_parameters(self, path: Path, command: str) -> list[dict[str, Any]]:
        """The parameters of an entity's command."""
        owners = {
            collection["name"]: each
            for collection in self.router.describe()
            for each in collection["commands"]
            if each["name"] == command
        }
        if path.collection in owners:
            return list(owners[path.collection]["parameters"])
        if owners:
            self.router.describe(str(path))
            places = " or ".join(f"/{name}" for name in owners)
            raise UsageError(f"{command} is a command for {places}; give such a path")
        nearest = difflib.get_close_matches(command, self._by_name, n=1)
        raise UsageError(
            f"router {self.router.name} (release {self.router.release}) has no command {command!r}"
            + (f"; did you mean {nearest[0]}?" if nearest else "; `help` lists them")
        )
