import asyncio
import functools
import logging
import os
import signal
from collections.abc import Iterator
from typing import Any

import click
import uvloop

from parleymq.cli import options
from parleymq.cli.collector import Collector
from parleymq.cli.heap import Heap
from parleymq.cli.process import raise_file_limit
from parleymq.stacks.kit.identity import BUILD, VERSION
from parleymq.startup import configured_registry, serve
from parleymq.swiftlets.kernel import config, variables
from parleymq.swiftlets.kernel.kernel import Kernel, StartError, sections
from parleymq.swiftlets.kernel.settings import ConfigError, Setting, declared

log = logging.getLogger("parleymq.kernel")

_CONFIG = click.Option(
    ["--config"],
    envvar=variables.CONFIG_VARIABLE,
    show_envvar=True,
    metavar="FILE",
    help="A TOML file.",
)
_TYPES = {int: click.INT, float: click.FLOAT, bool: click.BOOL}


class Serve(click.Command):
    """Builds its options at run time from the Swiftlets' settings, since plugins add Swiftlets."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        flags = ("plugin", "disable-plugin")
        naming = [click.Option([f"--{flag}"], multiple=True) for flag in flags]
        first = click.Command(None, params=[_CONFIG, *naming])
        lenient: dict[str, Any] = {
            "ignore_unknown_options": True,
            "allow_extra_args": True,
            "help_option_names": [],
        }
        early = first.make_context(None, list(args), **lenient).params
        try:
            file = config.read_file(early["config"]) if early["config"] else {}
            named = {flag: names for flag in flags if (names := early[flag.replace("-", "_")])}
            registry = configured_registry(file, named, os.environ)
        except ConfigError as error:
            raise click.ClickException(str(error)) from error
        ctx.obj = (registry, file)
        self.params = [_CONFIG, *_options(declared(sections(registry))), *_COMMON]
        return super().parse_args(ctx, args)


def _options(settings: Iterator[Setting]) -> Iterator[click.Option]:
    offered = [setting for setting in settings if not setting.secret and not setting.has_tables]
    for setting in sorted(offered, key=lambda s: s.flag.startswith(f"{s.section}-")):
        default = f"default: {setting.default}; " if setting.default not in ("", ()) else ""
        yield click.Option(
            [f"--{setting.flag}"],
            type=_TYPES.get(setting.item_type, click.STRING),
            multiple=setting.repeated,
            help=f"{setting.summary} [{default}env var: {setting.variables[0]}]",
        )


@click.command("serve", cls=Serve)
@options.pins_option
@click.pass_context
def command(context: click.Context, /, **given: Any) -> None:
    """Run a router until SIGTERM or Ctrl-C. SIGHUP reloads certificates and secret files.

    To be reachable from other hosts: PARLEYMQ_ADMIN_PASSWORD=... parleymq serve --bind 0.0.0.0
    """
    registry, file = context.obj
    path = given.pop("config")
    flags = {name.replace("_", "-"): v for name, v in given.items() if v is not None and v != ()}
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    # Until it is ready, the router has just read its files, or is about to.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    raise_file_limit()
    ready = functools.partial(_ready, Heap(), Collector())
    try:
        variables.check_spelling(list(declared(sections(registry))), os.environ)
        settings = config.load(sections(registry), file, flags, os.environ)
        config.warn_if_exposed(path, file)
        uvloop.run(serve(registry, settings, options.pins(registry), ready))
    except (ConfigError, StartError) as error:
        raise click.ClickException(str(error)) from error
    log.info("stopped")


_COMMON = list(command.params)


def _ready(heap: Heap, collector: Collector, kernel: Kernel) -> None:
    heap.budget = kernel.budgets.memory.total
    collector.watch(kernel)
    for stop in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(stop, kernel.stopping.set)
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, kernel.reloader.reload)
    if kernel.restarts:
        return
    name = kernel.settings.name
    log.info("ParleyMQ %s (%s) serves %s at release %d", VERSION, BUILD, name, kernel.release)
    click.echo(f"{name} ready on {' '.join(kernel.addresses())}")
