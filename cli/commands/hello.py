import click

from parleymq.cli.connection import open_connection, wait_option
from parleymq.cli.options import connection_options
from parleymq.stacks.smqp.engine.features import FAMILY


@click.command("hello")
@wait_option
@connection_options
def command(wait: float) -> None:
    """Connect, and print the stack that was negotiated."""
    with open_connection(wait) as connection:
        click.echo(f"{FAMILY} {connection.version}")
