import socket
from collections.abc import Iterator

import click

from parleymq.cli import options
from parleymq.cli.connection import open_connection, retry, wait_option
from parleymq.cli.terminal import printable
from parleymq.client.failover import Failover
from parleymq.client.options import connect_options
from parleymq.negotiation import Answer, Pin, offer
from parleymq.negotiation.errors import list_versions
from parleymq.stacks.kit.identity import AGENT
from parleymq.stacks.kit.urls import host_and_port
from parleymq.stacks.model.errors import ConnectionLost
from parleymq.stacks.smqp.engine.features import FAMILY

_TIMEOUT_SECONDS = 10


@click.command("hello")
@click.option(
    "--explain",
    is_flag=True,
    envvar="PARLEYMQ_EXPLAIN",
    help="Show the versions of both sides, and which pin applies.",
)
@wait_option
@options.connection_options
def command(explain: bool, wait: float) -> None:
    """Connect, and print the stack that was negotiated."""
    for label, text in _explanation(wait) if explain else ():
        click.echo(f"{label:<11}{printable(text)}")
    with open_connection(0 if explain else wait) as connection:
        click.echo(f"{FAMILY} {connection.version}")


def _explanation(wait: float) -> Iterator[tuple[str, str]]:
    """Each line is printed as soon as it is known, since the next step may fail."""
    url, pins, registry = options.url(), options.pins(), options.registry(FAMILY)
    yield "installed", list_versions(stack.version for stack in registry.stacks(FAMILY))
    found = [*([] if url.version is None else [Pin(url.version, "the URL")]), *pins.of(FAMILY)]
    yield "pin", f"{found[0].version}, from {found[0].source}" if found else "none"
    for pin in found[1:]:
        yield "overridden", f"{pin.version}, from {pin.source}"
    failover = Failover(connect_options(url, None, _TIMEOUT_SECONDS, False, pins, registry))
    yield "offered", list_versions(stack.version for stack in failover.options.offered)
    address, answer = retry(lambda: _first_answer(failover), ConnectionLost, wait)
    yield "router", f"{address}, {answer.agent}"
    yield "served", list_versions(answer.served)


def _first_answer(failover: Failover) -> tuple[str, Answer]:
    """Send only the hello, so that there is an answer to show even if it is a refusal."""
    problems = []
    for address in failover.options.url.hosts:
        try:
            peer = socket.create_connection(address, _TIMEOUT_SECONDS)
            if failover.tls is not None:
                peer = failover.tls.wrap_socket(peer, server_hostname=address[0])
            with peer:
                peer.sendall(offer(FAMILY, failover.options.offered, AGENT).encode())
                return host_and_port(address), _read_answer(peer)
        except OSError as error:
            problems.append(f"{host_and_port(address)}: {error}")
    raise ConnectionLost(f"cannot connect to {'; '.join(problems)}")


def _read_answer(peer: socket.socket) -> Answer:
    data = b""
    while (read := Answer.decode(data)) is None:
        if not (more := peer.recv(4096)):
            raise ConnectionError("it closed the connection without an answer")
        data += more
    return read[0]
