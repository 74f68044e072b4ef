import json

import click

from parleymq.cli import options


@click.command("stacks")
@click.option(
    "--json", "as_json", is_flag=True, envvar="PARLEYMQ_JSON", help="Print one JSON object."
)
@options.plugin_option
@options.definitions_option
def command(as_json: bool) -> None:
    """List the installed stacks of each family."""
    registry = options.registry()
    versions = {f: [stack.version for stack in registry.stacks(f)] for f in registry.families()}
    if as_json:
        click.echo(json.dumps(versions))
        return
    for family, numbers in versions.items():
        click.echo(f"{family:8} {' '.join(map(str, numbers))}")
