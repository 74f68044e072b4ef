import json

import click

from parleymq import command_hook
from parleymq.cli import options
from parleymq.cli.native_stacks import native_stack
from parleymq.cli.stack_diff import differences
from parleymq.cli.terminal import printable
from parleymq.plugins import discover
from parleymq.swiftlets import hooks

_json_option = click.option(
    "--json", "as_json", is_flag=True, envvar="PARLEYMQ_JSON", help="Print one JSON object."
)


@click.group("stacks", invoke_without_command=True)
@_json_option
@options.plugin_option
@options.pins_option
@click.pass_context
def command(context: click.Context, /, as_json: bool) -> None:
    """List the installed stacks of each family, and the packages of those from plugins."""
    if context.invoked_subcommand:
        return
    registry = discover(options.modules())
    with registry.sparing():
        registry.add_hookspecs(hooks)
        registry.add_hookspecs(command_hook)
        registry.check_hooks()
    notes = [*map(str, registry.refused), *(f"plugin {n!r} is disabled" for n in registry.left_out)]
    for note in notes:
        click.echo(f"parleymq: {printable(note)}", err=True)
    stacks = {family: registry.stacks(family) for family in registry.families()}
    if as_json:
        click.echo(json.dumps({f: [stack.version for stack in own] for f, own in stacks.items()}))
        return
    width = max(map(len, stacks), default=0)
    for family, found in stacks.items():
        words = (f"{s.version} ({registry.package(s)})".removesuffix(" (parleymq)") for s in found)
        click.echo(f"{family:{width}} {' '.join(words)}")


@command.command()
@click.argument("family")
@click.argument("old", type=int)
@click.argument("new", type=int)
@_json_option
@options.plugin_option
@options.pins_option
def diff(family: str, old: int, new: int, as_json: bool) -> None:
    """Show how two versions differ, and what a conversion would drop."""
    registry = options.registry()
    found = differences(registry, *(native_stack(registry, family, v) for v in (old, new)))
    if as_json:
        click.echo(json.dumps(found))
        return
    for heading, lines in found.items():
        if lines or heading.startswith("dropped"):
            click.echo(heading.capitalize())
            for line in lines or ["nothing"]:
                click.echo(f"  {printable(line)}")
