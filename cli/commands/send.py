import io
import sys
from collections.abc import Iterable, Iterator
from typing import Any, Final

import click

from parleymq.cli import json_lines
from parleymq.cli.connection import open_connection, retry, wait_option
from parleymq.cli.options import connection_options
from parleymq.client.outgoing import Outgoing
from parleymq.stacks.model.errors import LimitExceeded, NotFound

_MAX_LINE_CHARACTERS: Final = 128 * 2**20


@click.command("send")
@click.argument("destination")
@click.argument("body", required=False)
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    envvar="PARLEYMQ_JSON",
    help="Read whole messages, as `receive --json` prints them.",
)
@wait_option
@connection_options
def command(destination: str, body: str | None, as_json: bool, wait: float) -> None:
    """Send BODY, or each line of stdin, as a persistent message.

    DESTINATION is a queue (orders), a queue on another router (orders@router2) or a topic
    (topic:prices.eu). The command ends once the router has confirmed every message.
    """
    lines = _Lines(_read_stdin() if body is None else [body], as_json)
    with open_connection(wait) as connection:
        session = connection.session()
        producer = retry(lambda: session.producer(destination), NotFound, wait)
        try:
            count = producer.send_many(lines)
        except (LimitExceeded, TypeError, ValueError) as error:
            raise click.ClickException(f"stopped at line {lines.number}: {error}") from error
    if lines.problem:
        raise click.ClickException(f"{lines.problem}; messages sent before it: {count}")


def _read_stdin() -> Iterator[str]:
    if sys.stdin is None:
        raise click.UsageError("stdin is closed; give a BODY")
    # Bytes that are not UTF-8 become surrogates, so that `_Lines` can name the bad line.
    with io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", "surrogateescape") as stdin:
        while line := stdin.readline(_MAX_LINE_CHARACTERS + 1):
            yield line.removesuffix("\n")


class _Lines:
    """Yields a message for each line.

    It stops at the first bad line without raising, so that the earlier ones are still confirmed.
    """

    def __init__(self, lines: Iterable[str], as_json: bool) -> None:
        self.problem = ""
        self.number = 0
        self._lines = lines
        self._as_json = as_json

    def __iter__(self) -> Iterator[Any]:
        for number, line in enumerate(self._lines, 1):
            self.number = number
            try:
                if len(line) > _MAX_LINE_CHARACTERS:
                    raise ValueError(f"it has over {_MAX_LINE_CHARACTERS} characters")
                line.encode()
                if not self._as_json:
                    yield line
                elif line.strip():
                    body, options = json_lines.from_line(line)
                    yield Outgoing(body, **options)
            except UnicodeEncodeError:
                self.problem = f"line {number} is not UTF-8 text (for bytes, see --json)"
                return
            except (TypeError, ValueError) as error:
                self.problem = f"line {number} is not a message: {error}"
                return
