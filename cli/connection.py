"""Opens a client connection from the options that the subcommands share."""

import contextlib
import time
from collections.abc import Callable
from typing import TypeVar

import click

from parleymq.client.blocking import Connection, connect
from parleymq.stacks.model.errors import ConnectionLost
from parleymq.stacks.smqp.engine.features import FAMILY

from . import options
from .seconds import Seconds

T = TypeVar("T")

_PAUSE_SECONDS = 0.1

wait_option = click.option(
    "--wait",
    type=Seconds(0),
    default=0,
    envvar="PARLEYMQ_WAIT",
    show_envvar=True,
    metavar="SECONDS",
    help="Keep trying for this long, for a router that is still starting.",
)


def open_connection(wait: float) -> Connection:
    url, pins, registry = options.url(), options.pins(), options.registry(FAMILY)
    return retry(lambda: connect(url, pins=pins, registry=registry), ConnectionLost, wait)


def retry(attempt: Callable[[], T], transient: type[Exception], seconds: float) -> T:
    """Repeat `attempt` for `seconds` while it raises `transient`. The last error propagates."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(transient):
            return attempt()
        time.sleep(_PAUSE_SECONDS)
    return attempt()
