import contextlib
import sys
from typing import IO

import click

from parleymq.admin import Admin
from parleymq.admin.files import read_text
from parleymq.cli import options
from parleymq.cli.admin.builtins import BUILTINS
from parleymq.cli.admin.interpreter import ExitRequested, Interpreter
from parleymq.cli.admin.language import ScriptError, parse
from parleymq.cli.admin.runner import run_statements
from parleymq.cli.progress import ProgressLine
from parleymq.cli.seconds import Seconds
from parleymq.stacks.mgmt.engine.features import FAMILY


@click.command("admin")
@click.argument("script", type=click.File("rb"), required=False)
@click.option(
    "-c", "--command", "commands", multiple=True, metavar='"COMMAND; COMMAND"', help="Run these."
)
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    envvar="PARLEYMQ_JSON",
    show_envvar=True,
    help="One line of JSON for each command.",
)
@click.option(
    "--timeout",
    type=Seconds(0.5, 3600),
    default=5,
    envvar="PARLEYMQ_ADMIN_TIMEOUT",
    show_envvar=True,
    show_default=True,
    metavar="SECONDS",
    help="How long a router may be silent. A request expires with it.",
)
@options.connection_options
def command(
    script: IO[bytes] | None, commands: tuple[str, ...], as_json: bool, timeout: float
) -> None:
    """Manage this router and all that it is linked to.

    Runs -c, or SCRIPT, or standard input, and stops at the first error. At a terminal it opens a
    shell. The command `help` lists the others.

    \b
    parleymq admin -c "ar; sr router2; new /queues/orders; lc /queues"
    """
    if script is not None and commands:
        raise click.UsageError("give -c or a script, not both")
    if not commands and script is None and not sys.stdin.isatty():
        script = sys.stdin.buffer
    source = "" if script is None else f"{script.name}, "
    try:
        statements = parse(
            "\n".join(commands) if script is None else read_text(script, script.name)
        )
        registry, progress = options.registry(FAMILY), ProgressLine(not as_json)
        with (
            Admin(
                options.url(),
                timeout=timeout,
                pins=options.pins(),
                registry=registry,
                progress=progress.show,
            ) as admin,
            contextlib.suppress(ExitRequested),
        ):
            tool = Interpreter(admin, BUILTINS, progress)
            if not commands and script is None:
                from parleymq.cli.admin.shell import run_shell

                run_shell(tool, as_json)
            else:
                run_statements(tool, statements, as_json)
    except ScriptError as error:
        raise click.ClickException(f"{source}line {error.line}: {error}") from error
