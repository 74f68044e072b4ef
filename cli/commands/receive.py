import os
import stat
import sys
from collections.abc import Callable
from typing import Final

import click

from parleymq.cli import json_lines
from parleymq.cli.connection import open_connection, wait_option
from parleymq.cli.options import connection_options
from parleymq.cli.pipe import WatchedPipe
from parleymq.cli.seconds import Seconds
from parleymq.cli.terminal import printable
from parleymq.client.blocking import Consumer, ReceivedMessage

_BATCH_MESSAGES: Final = 1000
_BATCH_BYTES: Final = 64 * 1024


@click.command("receive")
@click.argument("destination")
@click.option(
    "--count",
    type=click.IntRange(0),
    envvar="PARLEYMQ_COUNT",
    help="Stop after this many messages.",
)
@click.option(
    "--timeout",
    type=Seconds(0),
    envvar="PARLEYMQ_TIMEOUT",
    metavar="SECONDS",
    help="Stop when none has come for this long. That is a failure if --count was not reached.",
)
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    envvar="PARLEYMQ_JSON",
    help="Print whole messages of any body, without loss.",
)
@wait_option
@connection_options
def command(
    destination: str, count: int | None, timeout: float | None, as_json: bool, wait: float
) -> None:
    """Print messages, one body a line, and acknowledge each once it is written.

    DESTINATION is a queue (orders) or a topic, which may have wildcards (topic:prices.#).
    """
    if sys.stdout is None:
        raise click.UsageError("stdout is closed")
    render = _json_line if as_json else _terminal_line if sys.stdout.isatty() else _line
    with open_connection(wait) as connection:
        consumer = connection.session().consumer(destination)
        if count is None and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode):
            _print_to_pipe(consumer, render, timeout)
            return
        received = _print_all(consumer, render, sys.maxsize if count is None else count, timeout)
    if count is not None and received < count:
        raise click.ClickException(f"timed out after {received} of {count} messages")


def _print_to_pipe(
    consumer: Consumer, render: Callable[[ReceivedMessage], bytes], timeout: float | None
) -> None:
    """Write one line at a time, and acknowledge it once it is read.

    A reader such as `head` discards what it has read ahead, which would lose messages.
    """
    pipe = WatchedPipe(sys.stdout.fileno())
    while (message := consumer.receive(timeout)) is not None:
        sys.stdout.buffer.write(render(message))
        sys.stdout.buffer.flush()
        pipe.wait_until_read()
        message.ack()


def _print_all(
    consumer: Consumer,
    render: Callable[[ReceivedMessage], bytes],
    count: int,
    timeout: float | None,
) -> int:
    received = 0
    while received < count and (message := consumer.receive(timeout)) is not None:
        batch, lines = [message], bytearray(render(message))
        most = min(count - received, _BATCH_MESSAGES)
        while len(batch) < most and len(lines) < _BATCH_BYTES and (message := consumer.receive(0)):
            batch.append(message)
            lines += render(message)
        sys.stdout.buffer.write(lines)
        sys.stdout.buffer.flush()
        for message in batch:
            message.ack()
        received += len(batch)
    return received


def _line(message: ReceivedMessage) -> bytes:
    body = message.body
    if isinstance(body, bytes):
        return body + b"\n"
    return f"{body if isinstance(body, str) else json_lines.value_text(body)}\n".encode()


def _terminal_line(message: ReceivedMessage) -> bytes:
    return f"{printable(_line(message)[:-1].decode(errors='backslashreplace'))}\n".encode()


def _json_line(message: ReceivedMessage) -> bytes:
    return f"{json_lines.to_line(message)}\n".encode()
