from pathlib import Path

import click

from parleymq.cli import options
from parleymq.cli.native_stacks import native_stack
from parleymq.cli.scaffold import package, source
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
@options.plugin_option
def command(folder: Path, family: str, version: int, start: int | None) -> None:
    """Write an installable package with a new version of a protocol family."""
    registry = options.registry()
    base = native_stack(registry, family, start)
    for stack in registry.stacks(family):
        if stack.version == version:
            owner = registry.package(stack)
            raise click.UsageError(f"{stack.name} is given by {owner}; choose another version")
    if folder.exists() and any(not path.name.startswith(".git") for path in folder.iterdir()):
        raise click.UsageError(f"{folder} is not empty")
    module = package.module_name(folder.resolve().name)
    maker = package.package_name(module)
    if isinstance(base, TableStack):
        text = source.table_source(base, version, maker)
    else:
        text = source.converter_source(registry.converter(family, base.version), version, maker)
    for name, contents in package.files(module, family, version, base.version, text).items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.write_text(contents, encoding="utf-8")
    click.echo(f"{family} {version}, from {base.name}, is in {folder}/src/{module}/__init__.py")
    if operations := getattr(base, "operations", None):
        click.echo(f"These operations are code, and were not copied: {', '.join(operations)}")
    click.echo("Its README.md says how to test and install it.")
