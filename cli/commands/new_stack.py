from pathlib import Path

import click

from parleymq.cli import options
from parleymq.cli.native_stacks import native_stack
from parleymq.cli.scaffold import package, source
from parleymq.negotiation import Stack
from parleymq.stacks.kit.table import TableStack


@click.command("new-stack")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--family", default="smqp", show_default=True, envvar="PARLEYMQ_FAMILY")
@click.option(
    "--version",
    required=True,
    type=click.IntRange(1, 2**31 - 1),
    envvar="PARLEYMQ_STACK_VERSION",
    help="The new stack's number. Peers choose the highest that both have.",
)
@click.option(
    "--from",
    "start",
    type=int,
    envvar="PARLEYMQ_STACK_FROM",
    help="The version to start from. By default, the newest installed.",
)
@click.option(
    "--foreign",
    is_flag=True,
    envvar="PARLEYMQ_STACK_FOREIGN",
    help="Start a new family, for someone else's protocol.",
)
@options.plugin_option
def command(folder: Path, family: str, version: int, start: int | None, foreign: bool) -> None:
    """Write an installable package with a new version of a protocol family."""
    if folder.exists() and any(not path.name.startswith(".git") for path in folder.iterdir()):
        raise click.UsageError(f"{folder} is not empty")
    module = package.module_name(folder.resolve().name)
    if not foreign:
        _write_native(folder, module, family, version, start)
    elif start is None:
        _write_foreign(folder, module, family, version)
    else:
        raise click.UsageError("--foreign starts from a template, and takes no --from")
    click.echo("Its README.md says how to test and install it.")


def _write_foreign(folder: Path, module: str, family: str, version: int) -> None:
    if family in options.registry().families():
        raise click.UsageError(f"there is a family {family} already; name yours with --family")
    for problem in Stack(family=family, version=version).problems():
        raise click.UsageError(problem)
    _write(folder, package.foreign_files(module, family, version))
    click.echo(f"{family} {version} is in {folder}/src/{module}/__init__.py")


def _write_native(folder: Path, module: str, family: str, version: int, start: int | None) -> None:
    registry = options.registry()
    if family not in registry.families():
        problem = f"{family!r} is no native family; `parleymq stacks` lists the families"
        raise click.UsageError(f"{problem}. Choose one, or use --foreign for a new one")
    base = native_stack(registry, family, start)
    for stack in registry.stacks(family):
        if stack.version == version:
            owner = registry.package(stack)
            raise click.UsageError(f"{stack.name} is given by {owner}; choose another version")
    maker = package.package_name(module)
    if isinstance(base, TableStack):
        text = source.table_source(base, version, maker)
    else:
        text = source.converter_source(registry.converter(family, base.version), version, maker)
    _write(folder, package.files(module, family, version, base.version, text))
    click.echo(f"{family} {version}, from {base.name}, is in {folder}/src/{module}/__init__.py")
    if operations := getattr(base, "operations", None):
        click.echo(f"These operations are code, and were not copied: {', '.join(operations)}")


def _write(folder: Path, files: dict[str, str]) -> None:
    for name, contents in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.write_text(contents, encoding="utf-8")
