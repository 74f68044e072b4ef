"""Runs three routers of different releases in this process, and prints their real state."""

import contextlib
import itertools
import time
from collections.abc import Callable
from typing import Final, TypeVar

import click

from parleymq.client.blocking import Connection, connect
from parleymq.embedded import Router
from parleymq.negotiation import Pins
from parleymq.stacks.kit.message_codec import MessageCodec
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.consuming import Selector
from parleymq.stacks.smqpr.engine.neighbour import Neighbour
from parleymq.swiftlets.queues.swiftlet import DEFAULT_VHOST, QueuesSwiftlet
from parleymq.swiftlets.routing.network import Network
from parleymq.swiftlets.routing.swiftlet import RoutingSwiftlet

T = TypeVar("T")

_RELEASES: Final = {"new": 750, "mid": 610, "old": 400}
_TIMEOUT_SECONDS: Final = 30
_NO_PINS: Final = Pins(environment={})


class _Tap(Selector):
    """A queue filter that accepts every message, and keeps a copy of the latest."""

    seen: Message

    def matches(self, message: Message) -> bool:
        self.seen = message.copy()
        return True


class _Site:
    """One of the demo's routers, with ways to wait for its view of the others."""

    def __init__(self, router: Router) -> None:
        self.router = router
        self.name = router.kernel.settings.name
        self.network: Network = router.kernel.get(RoutingSwiftlet).network

    def wait_for(self, probe: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while (found := self.router.call(lambda _: probe())) is None:
            if time.monotonic() > deadline:
                raise click.ClickException(f"router {self.name!r} did not join the network")
            time.sleep(0.01)
        return found

    def towards(self, other: "_Site") -> Neighbour:
        return self.wait_for(lambda: self.network.node.towards(other.name))

    def notice_stack(self, other: "_Site") -> str:
        self.towards(other)
        remotes = self.network.interests.exchange.remotes
        return self.wait_for(lambda: remotes[other.name].stack or None)

    def tap_backlog(self, other: "_Site") -> _Tap:
        tap, host = _Tap(), self.router.kernel.get(QueuesSwiftlet).host(DEFAULT_VHOST)
        self.wait_for(lambda: self.network.backlogs.queue(host, other.name, False)).set_filter(tap)
        return tap


@click.command("demo")
def command() -> None:
    """Link routers of releases 750, 610 and 400, and show what they negotiate and convert."""
    with contextlib.ExitStack() as running:
        sites: list[_Site] = []
        for name, release in _RELEASES.items():
            links = [site.router.url for site in sites[-1:]]
            config = {"routing": {"labels": {"site": "oslo"}}}
            router = Router(config, name=name, release=release, connect=links, log_level="error")
            sites.append(_Site(running.enter_context(router)))
        clients = [running.enter_context(connect(s.router.url, pins=_NO_PINS)) for s in sites]
        click.echo(" <-> ".join(f"{name} (release {r})" for name, r in _RELEASES.items()))
        _show_negotiations(sites, clients)
        _show_route(sites)
        _show_message(sites, clients)


def _line(sender: str, receiver: str, text: str) -> None:
    click.echo(f"  {sender:>6} -> {receiver:<6} {text}")


def _show_negotiations(sites: list[_Site], clients: list[Connection]) -> None:
    click.echo("\nEach connection takes the highest version that both sides have:")
    for site, client in zip(sites, clients, strict=True):
        _line("client", site.name, f"smqp {client.version}")
    for answering, dialling in itertools.pairwise(sites):
        link = dialling.towards(answering)
        stacks = (link.link.stack.name, link.route_stack.name, dialling.notice_stack(answering))
        _line(dialling.name, answering.name, ", ".join(stacks))


def _show_route(sites: list[_Site]) -> None:
    first = sites[0]
    click.echo(f"\nThe route to {first.name} is converted for each neighbour:")
    own = first.network.node.own
    newest = first.network.served("route")[-1]
    wire = first.network.converter(newest).encode(own)
    _line(first.name, first.name, f"{newest.name}  {wire}")
    for sender, receiver in itertools.pairwise(sites):
        receiver.towards(first)
        neighbour = sender.towards(receiver)
        wire = neighbour.converter.encode(sender.network.node.table.best[first.name])
        _line(sender.name, receiver.name, f"{neighbour.route_stack.name}  {wire}")


def _show_message(sites: list[_Site], clients: list[Connection]) -> None:
    first, last = sites[0], sites[-1]
    click.echo(f"\nA message for orders@{last.name}, to live a minute, as each link lays it out:")
    first.towards(last)
    taps = [site.tap_backlog(last) for site in sites[:-1]]
    clients[0].session().send(f"orders@{last.name}", b"hello", ttl=60)
    message = clients[-1].session().consumer("orders").receive(timeout=_TIMEOUT_SECONDS)
    if message is None:
        raise click.ClickException("the message did not arrive")
    message.ack()
    for tap, (sender, receiver) in zip(taps, itertools.pairwise(sites), strict=True):
        stack = sender.towards(receiver).link.stack
        laid_out = MessageCodec(stack.table).lay_out(tap.seen, tap.seen.arrived_at_ms)
        _line(sender.name, receiver.name, f"{stack.name}  {laid_out}")
    _line(last.name, "client", f"smqp {clients[-1].version}   received {message.body!r}")
