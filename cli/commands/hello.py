import click

from parleymq.cli.connection import open_connection
from parleymq.cli.options import connection_options
from parleymq.stacks.kit.messaging.features import FAMILY


@click.command("hello")
@connection_options
def command() -> None:
    """Connect, and print the stack that was negotiated."""
    with open_connection() as connection:
        click.echo(f"{FAMILY} {connection.version}")
