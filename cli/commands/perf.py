import functools
import json
import logging
from collections.abc import Callable
from typing import Any

import attrs
import click
import uvloop

from parleymq import aio
from parleymq.cli import options
from parleymq.cli.load import foreign, native
from parleymq.cli.load.plan import LoadPlan, Report
from parleymq.cli.load.run import Opener, run
from parleymq.cli.load.tally import STAMP_BYTES
from parleymq.cli.seconds import Seconds
from parleymq.stacks.kit.urls import URL_VARIABLE, Url
from parleymq.stacks.model.ports.foreign import ForeignStack, foreign_clients
from parleymq.stacks.smqp.engine.features import FAMILY


def _option(name: str, summary: str, **details: Any) -> Callable[[Any], Any]:
    variable = "PARLEYMQ_PERF_" + name.strip("-").split("/")[0].upper()
    return click.option(name, help=summary, envvar=variable, show_default=True, **details)


def _count(name: str, default: int, least: int, most: int, summary: str) -> Callable[[Any], Any]:
    return _option(name, summary, default=default, type=click.IntRange(least, most))


@click.command("perf")
@click.option(
    "--url",
    envvar=URL_VARIABLE,
    metavar="URL",
    help="SCHEME[s]://USER:PASSWORD@HOST:PORT/VHOST[?password_file=FILE]; smqp, amqp or a family.",
)
@_option("--stack", "A family from `parleymq stacks`. By default, the URL's first.", metavar="NAME")
@_option("--seconds", "How long to send.", default=5.0, type=Seconds(0.01, 86400))
@_count("--pairs", 1, 1, 1000, "Producers, each with a queue and a consumer.")
@_count("--size", 100, STAMP_BYTES, 2**29, "Bytes in a body.")
@_count("--window", 1000, 1, 10**6, "Messages that a producer may have unconfirmed.")
@_count("--prefetch", 1000, 1, 65535, "Messages that a consumer may have unacknowledged.")
@_count("--rate", 0, 0, 10**9, "Messages a second in all, to measure latency. 0 is no limit.")
@_option("--persistent/--transient", "Whether messages are synced to disk.", default=True)
@_option("--name", "Tells apart the queues of runs at the same time.", default="run")
@click.option("--json", "as_json", is_flag=True, envvar="PARLEYMQ_JSON", help="Print JSON.")
@options.pins_option
@options.plugin_option
def command(url: str | None, stack: str | None, as_json: bool, **planned: Any) -> None:
    """Measure throughput and latency, with confirms and acknowledgements.

    A URL of another protocol, amqp://, mqtt:// or stomp://, may name any broker. The queues or
    topics are parleymq-perf.NAME.0 and so on, and whatever is in them is consumed.
    """
    # The load generator reuses the router's connection class, which would log each failure too.
    logging.disable(logging.WARNING)
    plan = LoadPlan(**planned)
    report = uvloop.run(run(plan, _opener(plan, url, stack)))
    click.echo(json.dumps(attrs.asdict(report)) if as_json else _as_text(report))


def _opener(plan: LoadPlan, text: str | None, family: str | None) -> Opener:
    registry, given = options.registry(), (text or "").strip().lower()
    others = foreign_clients(registry, for_load=True)
    scheme = next((each for each in ("amqp", *others) if given.startswith(each)), FAMILY)
    url = Url.parse(text, scheme)
    family = family or next((each for each in others if each.startswith(scheme)), FAMILY)
    if family in others:
        pins, stack = options.pins(), others[family]
        if pins.version(family) is not None:
            [stack] = pins.offered(family, registry.stacks(family, ForeignStack))
        return functools.partial(foreign.open_pair, plan, stack, url)
    if family != FAMILY:
        raise click.UsageError(f"--stack must be one of {', '.join([FAMILY, *others])}")
    connect = functools.partial(aio.connect, url, pins=options.pins(), registry=registry)
    return functools.partial(native.open_pair, plan, connect)


def _as_text(report: Report) -> str:
    latency = ", ".join(f"{name} {us / 1000:,.2f} ms" for name, us in report.latency_us.items())
    return (
        f"{report.stack}: {report.messages:,} messages in {report.seconds:.1f} s\n"
        f"{report.messages_per_second:,} messages/s, {report.bytes_per_second / 1e6:,.1f} MB/s\n"
        f"latency {latency}"
    )
