"""The admin tool's built-in commands. The router's entities declare all the others."""

import itertools
import json
import os
from typing import Any, Final

import attrs
import click

from parleymq.admin import ManagedRouter, read_definitions
from parleymq.admin.files import private_file
from parleymq.cli.json_lines import from_line, value_text
from parleymq.stacks.kit.urls import read_secret
from parleymq.stacks.mgmt.engine.paths import Path
from parleymq.stacks.model.errors import PreconditionFailed

from .arguments import Arguments, seconds, whole_number
from .help import help_text
from .interpreter import Builtin, ExitRequested, Interpreter, LiveResults
from .language import UsageError


def _available_routers(tool: Interpreter, arguments: Arguments) -> Any:
    arguments.finish()
    return [
        {"name": r.name, "release": r.release, "mgmt": r.version, "problem": r.problem or None}
        for r in tool.admin.routers()
    ]


def _select_router(tool: Interpreter, arguments: Arguments) -> None:
    router = tool.admin.router(arguments.take("the router's name"), tool.router.vhost)
    arguments.finish()
    router.describe()
    tool.router, tool.path = router, Path()


def _wait_for_router(tool: Interpreter, arguments: Arguments) -> None:
    name = arguments.take("the router's name")
    timeout = seconds(arguments.take("", "60"), "the time to wait")
    arguments.finish()
    tool.admin.wait_for(name, timeout)


def _login(tool: Interpreter, arguments: Arguments) -> None:
    router, user = arguments.take("the router's name"), arguments.take("the user")
    file = arguments.named.pop("password_file", "")
    password = read_secret(file) if file else arguments.named.pop("password", "")
    arguments.finish()
    tool.admin.login(router, user, password or click.prompt("Password", hide_input=True, err=True))
    tool.admin.router(router).describe()


def _select_vhost(tool: Interpreter, arguments: Arguments) -> None:
    router = tool.admin.router(tool.router.name, arguments.take("the vhost's name"))
    arguments.finish()
    router.list("/policies")
    tool.router, tool.path = router, Path(tool.path.collection)


def _path(tool: Interpreter, arguments: Arguments, changes: bool = False) -> Path:
    return tool.resolve(arguments.take("", "."), changes=changes)


def _change_context(tool: Interpreter, arguments: Arguments) -> None:
    path = tool.resolve(arguments.take("", "/"))
    arguments.finish()
    (tool.router.get if path.name else tool.router.describe)(str(path))
    tool.path = path


def _filter(arguments: Arguments) -> tuple[list[str], str]:
    columns = arguments.named.pop("columns", "").split(",")
    return [name for name in columns if name], arguments.named.pop("match", "")


def _order(arguments: Arguments) -> tuple[str, int | None]:
    sort, limit = arguments.named.pop("sort", ""), arguments.named.pop("limit", None)
    return sort, None if limit is None else whole_number(limit, "--limit")


def _list_context(tool: Interpreter, arguments: Arguments) -> Any:
    path = _path(tool, arguments)
    (properties, match), (sort, limit) = _filter(arguments), _order(arguments)
    arguments.finish()
    given = {"--match": match, "--sort": sort, "--limit": limit is not None}
    option = next(filter(given.get, given), "")
    declared = tool.router.describe(str(path))
    if not path.collection:
        if properties or option:
            raise UsageError(f"{option or '--columns'} is for a collection")
        return [{"name": f"/{each['name']}", "summary": each["summary"]} for each in declared]
    if not path.name and not declared[0]["single"]:
        return tool.router.list(str(path), properties, match, sort=sort, limit=limit)
    if option:
        raise UsageError(f"{option} is for a collection, and this is one entity")
    entity = tool.router.get(str(path))
    return tool.router.list(str(path), properties)[0] if properties else entity


def _property_values(tool: Interpreter, arguments: Arguments, path: Path) -> dict[str, str]:
    """Read values that are given as `NAME=VALUE`, or as `NAME VALUE` in SwiftMQ's way."""
    declared = tool.router.describe(str(path))[0]["properties"]
    names = [each["name"] for each in declared]
    while len(arguments.positional) >= 2 and arguments.positional[0].replace("-", "_") in names:
        name, value, *arguments.positional = arguments.positional
        arguments.give(name.replace("-", "_"), value)
    arguments.finish_positional()
    return tool.values(arguments, declared)


def _new(tool: Interpreter, arguments: Arguments) -> Any:
    text = arguments.take("", ".")
    path = tool.path.join(text if tool.is_relative(text) else tool.router.resolve_new(text))
    name = tool.router.create(str(path), **_property_values(tool, arguments, path))
    return None if path.name else {"name": name}


def _set(tool: Interpreter, arguments: Arguments) -> None:
    words = arguments.positional
    has_path = len(words) % 2 == 1 or (words and words[0].startswith("/"))
    path = _path(tool, arguments, changes=True) if has_path else tool.path
    tool.router.set(str(path), **_property_values(tool, arguments, path))


def _delete(tool: Interpreter, arguments: Arguments) -> None:
    path = tool.resolve(arguments.take("what to delete"), changes=True)
    arguments.finish()
    tool.router.delete(str(path))
    if tool.path == path:
        tool.path = Path(path.collection)


def _watch(tool: Interpreter, arguments: Arguments) -> LiveResults:
    path, (properties, match) = _path(tool, arguments), _filter(arguments)
    interval = seconds(arguments.named.pop("interval", "1"), "the interval")
    count = whole_number(arguments.named.pop("count", "0"), "the count")
    push, (sort, limit) = arguments.flag("push") or None, _order(arguments)
    arguments.finish()
    updates = tool.router.watch(
        str(path), properties, match, interval, push, sort=sort, limit=limit
    )
    return LiveResults(update.rows for update in itertools.islice(updates, count or None))


def _versions(tool: Interpreter, arguments: Arguments) -> Any:
    check, everything = arguments.named.pop("check", None), arguments.flag("unused")
    arguments.finish()
    if check is not None and everything:
        raise UsageError("give --check or --unused, not both")
    if check is not None:
        release = whole_number(check, "the release")
        return tool.everywhere(lambda r: list(map(attrs.asdict, r.check_release(release))))

    def used(router: ManagedRouter) -> list[dict[str, Any]]:
        uses = router.versions()
        return [attrs.asdict(use) for use in uses if everything or use.last_used or use.retired]

    return tool.everywhere(used)


def _stack(arguments: Arguments) -> tuple[str, int | None]:
    """Read `FAMILY VERSION`, or a stack's name or path."""
    family = arguments.take("the family")
    version = None if "/" in family else whole_number(arguments.take("the version"), "the version")
    arguments.finish()
    return family, version


def _retire(tool: Interpreter, arguments: Arguments) -> Any:
    force = arguments.flag("force")
    cut_off = tool.router.retire(*_stack(arguments), force)
    return {"cut_off": cut_off} if cut_off else None


def _file_to_write(tool: Interpreter, arguments: Arguments) -> str:
    """Under `all`, each router gets a file of its own: `a.json` becomes `a.ROUTER.json`."""
    file = arguments.take("the file")
    arguments.finish()
    if not tool.is_on_all:
        return file
    if not os.path.basename(file) or os.path.isdir(file):
        raise UsageError(f"{file!r} is a folder; give a file in it")
    stem, suffix = os.path.splitext(file)
    return f"{stem}.{tool.router.name}{suffix}"


def _export(tool: Interpreter, arguments: Arguments) -> Any:
    file = _file_to_write(tool, arguments)
    document = json.loads(value_text(tool.router.export_definitions()))
    with private_file(file) as out:
        out.write(json.dumps(document, indent=2).encode() + b"\n")
    return {"file": file} if tool.is_on_all else None


def _import(tool: Interpreter, arguments: Arguments) -> Any:
    file = arguments.take("the file")
    dry_run, skip = arguments.flag("dry_run"), arguments.flag("skip_unsupported")
    arguments.finish()
    try:
        # This restores what `export` had to spell out for JSON, such as bytes.
        document, _ = from_line(json.dumps({"body": read_definitions(file)}))
    except ValueError as error:
        raise PreconditionFailed(f"{file}: {error}") from error
    return attrs.asdict(tool.router.import_definitions(document, dry_run, skip))


def _backup(tool: Interpreter, arguments: Arguments) -> Any:
    file = _file_to_write(tool, arguments)
    return {"file": file, "bytes": tool.router.backup(file)}


def _help(tool: Interpreter, arguments: Arguments) -> str:
    topic = arguments.take("", "")
    arguments.finish()
    return help_text(tool, topic)


def _exit(tool: Interpreter, arguments: Arguments) -> None:
    raise ExitRequested


_FILTER: Final = "[--columns A,B] [--match PATTERN] [--sort A,-B] [--limit N]"
BUILTINS: Final = (
    Builtin(
        ("ar", "routers"),
        "",
        "The available routers, with release and management version.",
        _available_routers,
        allows_all=False,
    ),
    Builtin(("sr", "use"), "ROUTER", "Select a router.", _select_router, allows_all=False),
    Builtin(
        ("wr", "wait"),
        "ROUTER [SECONDS]",
        "Wait until a router answers; by default 60 s.",
        _wait_for_router,
        allows_all=False,
    ),
    Builtin(
        ("login",),
        "ROUTER USER [password_file=FILE]",
        "Use other credentials for one router.",
        _login,
        allows_all=False,
    ),
    Builtin(("vhost",), "NAME", "Select a virtual host.", _select_vhost, allows_all=False),
    Builtin(("cc", "cd"), "[PATH]", "Change the context.", _change_context, allows_all=False),
    Builtin(
        ("lc", "ls", "list", "show"),
        f"[PATH] {_FILTER}",
        "List a collection, or show an entity.",
        _list_context,
    ),
    Builtin(("new", "create"), "[PATH] [PROPERTY=VALUE]...", "Create an entity.", _new),
    Builtin(("set",), "[PATH] PROPERTY=VALUE...", "Change an entity.", _set),
    Builtin(("delete", "remove", "rm"), "PATH", "Delete an entity.", _delete),
    Builtin(
        ("watch",),
        f"[PATH] {_FILTER} [--interval SECONDS] [--count N] [--push]",
        "Show figures whenever they change, until Ctrl-C.",
        _watch,
        ("push",),
        allows_all=False,
    ),
    Builtin(
        ("versions",),
        "[--unused] [--check RELEASE]",
        "Who uses each stack on every router, or whom an older release would strand.",
        _versions,
        ("unused",),
        allows_all=False,
    ),
    Builtin(("retire",), "FAMILY VERSION [--force]", "Stop serving a stack.", _retire, ("force",)),
    Builtin(
        ("reinstate",),
        "FAMILY VERSION",
        "Serve a retired stack again.",
        lambda tool, arguments: tool.router.reinstate(*_stack(arguments)),
        former_names=("restore",),
    ),
    Builtin(
        ("export",),
        "FILE",
        "Write the definitions as JSON. `all export a.json` writes a.ROUTER.json for each router.",
        _export,
    ),
    Builtin(
        ("import",),
        "FILE [--dry-run] [--skip-unsupported]",
        "Add definitions from ParleyMQ or RabbitMQ, all or none.",
        _import,
        ("dry_run", "skip_unsupported"),
    ),
    Builtin(
        ("backup",),
        "FILE",
        "Copy the whole store to a file here. `all backup a.tar` writes a.ROUTER.tar for each.",
        _backup,
    ),
    Builtin(
        ("help", "?"), "[COMMAND | PATH]", "Explain a command or a path.", _help, allows_all=False
    ),
    Builtin(("exit", "quit"), "", "Leave.", _exit, allows_all=False),
)
