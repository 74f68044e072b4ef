import math
from collections.abc import Callable
from typing import Any

import attrs
import click

from parleymq.admin import Admin, Progress
from parleymq.cli import options
from parleymq.cli.migration.inventory import NamedQueues, SourceBroker
from parleymq.cli.migration.move import PREFIX, Migration, url_with_password
from parleymq.cli.migration.rabbitmq import ManagementApi
from parleymq.cli.progress import ProgressLine
from parleymq.cli.seconds import Seconds
from parleymq.cli.terminal import printable
from parleymq.stacks.kit.urls import Url
from parleymq.stacks.mgmt.engine import hints
from parleymq.stacks.mgmt.engine.features import FAMILY
from parleymq.stacks.model.errors import ParleyError


def _option(name: str, summary: str, **details: Any) -> Callable[[Any], Any]:
    variable = "PARLEYMQ_MIGRATE_" + name.strip("-").replace("-", "_").upper()
    return click.option(name, help=summary, envvar=variable, show_envvar=True, **details)


def _seconds(name: str, summary: str, **details: Any) -> Callable[[Any], Any]:
    return _option(name, summary, type=Seconds(0), metavar="SECONDS", **details)


@click.command("migrate")
@click.argument("source", envvar="PARLEYMQ_MIGRATE_SOURCE")
@_option(
    "--match", "Queues like this, with * and ?. All by default.", multiple=True, metavar="NAME"
)
@_option("--queue", "This queue, without the management plugin.", multiple=True, metavar="NAME")
@_option(
    "--let-expire",
    "Leave delay queues like this to pass their messages on when due.",
    multiple=True,
    default=["*celery_delayed_*"],
    show_default=True,
    metavar="NAME",
)
@_option("--management-url", "By default, port 15672 of the source's host.", metavar="URL")
@_option(
    "--stream-port",
    "Where the source serves the stream protocol. By default 5552, or 5551 with TLS.",
    type=click.IntRange(1, 65535),
    metavar="PORT",
)
@_option("--dry-run", "Say what would be moved, and change nothing.", is_flag=True)
@_option("--skip-unsupported", "Go on without definitions that this router lacks.", is_flag=True)
@_option("--finish", "Delete the shovels once the source is empty.", is_flag=True)
@_seconds("--settle", "How long the source must stay empty.", default=6, show_default=True)
@_seconds("--timeout", "Fail if it is not empty by then. The shovels go on.")
@options.connection_options
def command(
    source: str,
    match: tuple[str, ...],
    queue: tuple[str, ...],
    let_expire: tuple[str, ...],
    management_url: str | None,
    stream_port: int | None,
    dry_run: bool,
    skip_unsupported: bool,
    finish: bool,
    settle: float,
    timeout: float | None,
) -> None:
    """Move the queues of a RabbitMQ into their namesakes here, and say when it is empty.

    SOURCE is amqp[s]://USER:PASSWORD@HOST:PORT/VHOST[?password_file=FILE]. Each queue gets a
    shovel in the router, and each stream is copied. This command can be interrupted and run again.
    """
    if queue and (match or management_url):
        raise click.UsageError("--queue goes with neither --match nor --management-url")
    url = Url.parse(source, "amqp")
    broker: SourceBroker = NamedQueues(queue)
    if not queue:
        broker = ManagementApi(url, management_url, match or ["*"], let_expire, stream_port)
        click.get_current_context().call_on_close(broker.streams.close)
    inventory = broker.inventory()
    for name, found in inventory.queues.items():
        if found.why_it_stays:
            _say(f"skipped {name}: {found.why_it_stays}")
    if all(found.why_it_stays for found in inventory.queues.values()):
        raise click.ClickException(f"the source's vhost {url.vhost!r} has no such queue to move")
    for parameter in inventory.not_copied:
        _say(f"not copied: {parameter}")
    target = _target(url.vhost)
    if {url.vhost, target.vhost} != {"/"}:
        _say(f"from vhost {url.vhost!r} into vhost {target.vhost!r}")
    progress = ProgressLine()

    def say(line: str) -> None:
        progress.clear()
        _say(line)

    with _admin(target, progress.show) as admin:
        migration = Migration(admin, broker, url_with_password(source, url), say, skip_unsupported)
        try:
            migration.start(inventory, dry_run)
            if dry_run:
                return
            moved = migration.wait(settle, math.inf if timeout is None else timeout, progress.show)
        except ParleyError as error:
            hints.respell(error, hints.on_the_command_line)
            raise
        finally:
            progress.clear()
        if migration.has_streams():
            _say("streams are copied only while this command runs; run it again for latecomers")
            if not migration.has_queues():
                return
        _say(f"the source is empty; messages moved: {moved}")
        if finish:
            migration.finish()
        else:
            _say(f"the shovels {PREFIX}* go on, for latecomers; run this with --finish to end them")


def _target(source_vhost: str) -> Url:
    """Return the router's URL. Unless `--url` names a vhost, use the source's if it exists here."""
    url = options.url()
    if url.has_vhost or source_vhost == url.vhost:
        return url
    with _admin(url) as admin:
        here = {row["name"] for row in admin.list("/vhosts")}
    return attrs.evolve(url, vhost=source_vhost) if source_vhost in here else url


def _admin(url: Url, progress: Callable[[Progress], None] | None = None) -> Admin:
    return Admin(url, pins=options.pins(), registry=options.registry(FAMILY), progress=progress)


def _say(line: str) -> None:
    click.echo(printable(line))
