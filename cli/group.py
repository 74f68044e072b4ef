"""Finds the subcommand, and turns every expected failure into one line on stderr."""

import functools
import importlib
import inspect
import os
import pkgutil
import sys
from typing import NoReturn

import click

from parleymq import command_hook
from parleymq.negotiation import NegotiationError
from parleymq.plugins import discover, warn_of_refusals
from parleymq.stacks.kit.identity import BUILD, VERSION
from parleymq.stacks.kit.urls import UrlError
from parleymq.stacks.model.errors import ParleyError

from . import commands
from .options import pins_option
from .terminal import printable


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*_built_in(), *_from_plugins()})

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if not ctx.resilient_parsing and name not in _built_in() and name not in _from_plugins():
            import difflib

            for near in difflib.get_close_matches(name, self.list_commands(ctx), n=1):
                ctx.fail(f"No such command {name!r}. Did you mean {near!r}?")
        return super().resolve_command(ctx, args)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _built_in():
            return _from_plugins().get(cmd_name)
        module = importlib.import_module(f"{commands.__name__}.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        # Without this, the list of commands cuts a summary short instead of wrapping it.
        command.short_help = inspect.cleandoc(command.help or "").partition("\n\n")[0]
        takes_pins = any("-D" in parameter.opts for parameter in command.params)
        return command if takes_pins else pins_option(command)


def _built_in() -> list[str]:
    return [found.name.replace("_", "-") for found in pkgutil.iter_modules(commands.__path__)]


@functools.cache
def _from_plugins() -> dict[str, click.Command]:
    registry = discover(os.environ.get("PARLEYMQ_PLUGIN", "").split())
    with registry.sparing():
        registry.add_hookspecs(command_hook)
    found = registry.collect("parleymq_commands", click.Command, spare=True)
    added = {str(command.name): command for _, command in found}
    warn_of_refusals(registry)
    return added


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(f"{VERSION} ({BUILD})", message="parleymq %(version)s")
@pins_option
def parleymq() -> None:
    """A message router in which every protocol is a versioned plugin.

    \b
    Start with:   parleymq serve
    Then:         parleymq send orders hello
                  parleymq receive orders --count 1
    Completion:   eval "$(parleymq completion bash)"
    """


def run() -> None:
    try:
        sys.exit(parleymq.main(prog_name="parleymq", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except (ParleyError, NegotiationError, UrlError) as error:
        _fail(str(error), 1)
    except click.Abort:
        sys.exit(130)
    except OSError as error:
        # Output that could not be written must not fail again when Python flushes it at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        _fail(str(error), 1)


def _fail(problem: str, status: int) -> NoReturn:
    click.echo(f"parleymq: {printable(problem)}", err=True)
    sys.exit(status)
