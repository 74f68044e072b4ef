"""In these loads, each request waits for its answer before the next is sent."""

import base64
import contextlib
import http.client
import json
import socket
import time
import urllib.parse
from collections.abc import Callable, Iterator
from typing import Final

from pika.spec import Basic, Channel, Connection, Queue, Tx

from testbed import amqp10
from testbed.amqp091 import Peer, method_frame
from testbed.web import TAKE
from testbed.web import message as http_message

from .amqp091 import message
from .load import BrokerPorts, Workload
from .scripts import GUEST, LOG_IN, OPEN, Script, call, play

SECONDS: Final = 1.5


def _performs(code: int, request: bytes) -> tuple[bytes, bytes]:
    return request, bytes([0, 0x53, code])


CONNECTION_SCRIPTS: Final[dict[str, Script]] = {
    "0-9-1": [
        *LOG_IN,
        *OPEN,
        call(Connection.Close(200, "", 0, 0), Connection.CloseOk, 0),
    ],
    "1.0": [
        _performs(0x40, amqp10.SASL),
        _performs(0x44, amqp10.frame("sasl-init", mechanism="PLAIN", initial_response=GUEST)),
        _performs(0x10, amqp10.AMQP + amqp10.frame("open", container_id="visitor")),
        _performs(
            0x11, amqp10.frame("begin", next_outgoing_id=0, incoming_window=9, outgoing_window=9)
        ),
        _performs(0x18, amqp10.frame("close")),
    ],
}
CHANNEL: Final[Script] = [
    call(Channel.Open(), Channel.OpenOk, 2),
    call(Channel.Close(200, "", 0, 0), Channel.CloseOk, 2),
]


def queue_lifecycle(durable: bool) -> Script:
    return [
        call(Queue.Declare(queue="churn", durable=durable, exclusive=not durable), Queue.DeclareOk),
        call(Queue.Bind(queue="churn", exchange="amq.topic", routing_key="a.*"), Queue.BindOk),
        call(Basic.Consume(queue="churn", consumer_tag="c"), Basic.ConsumeOk),
        call(Basic.Cancel("c"), Basic.CancelOk),
        call(Queue.Delete(queue="churn"), Queue.DeleteOk),
    ]


def per_second(job: Callable[[], object]) -> float:
    count, began = 0, time.perf_counter()
    while (seconds := time.perf_counter() - began) < SECONDS:
        job()
        count += 1
    return count / seconds


def connection_rate(ports: BrokerPorts, load: Workload) -> float:
    """Return how many connections per second log in, open a channel or session, and close."""
    port, tls = ports.port_and_tls(load)

    def connect_and_close() -> None:
        connected = socket.create_connection(("127.0.0.1", port), 30)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with tls.wrap_socket(connected, server_hostname="127.0.0.1") if tls else connected as open_:
            play(open_, CONNECTION_SCRIPTS[load.publisher])

    return per_second(connect_and_close)


def gets(peer: Peer, queue: str) -> float:
    """Return the round trips of basic.get per second. Each of them fetches a message."""
    script = [(method_frame(Basic.Get(queue=queue, no_ack=True)), bytes(100) + b"\xce")] * 2000
    count, seconds = 0, 0.0
    while seconds < SECONDS:
        peer.socket.sendall(message("", queue) * len(script))
        peer.await_depth(len(script), queue)
        began = time.perf_counter()
        play(peer.socket, script)
        count, seconds = count + len(script), seconds + time.perf_counter() - began
    return count / seconds


def transactions(peer: Peer, queues: list[str]) -> float:
    """Return the commits per second. Each commit has one persistent message for every queue."""
    peer.call(Tx.Select())
    request = b"".join(message("", queue, delivery_mode=2) for queue in queues)
    script = [(request + method_frame(Tx.Commit()), method_frame(Tx.CommitOk()))]
    return per_second(lambda: play(peer.socket, script))


def http_round_trips(url: str, size: int) -> float:
    """Return how many messages per second are published and fetched through the management API."""
    publish, take = json.dumps(http_message("http", "x" * size)), json.dumps(TAKE)
    with _http_queue(url) as ask:

        def round_trip() -> None:
            ask("POST", "exchanges/%2F/amq.default/publish", publish)
            assert len(ask("POST", "queues/%2F/http/get", take)) > size + 50

        return per_second(round_trip)


def http_reads(url: str) -> float:
    """Return how many times per second the management API describes one queue."""
    with _http_queue(url) as ask:
        return per_second(lambda: ask("GET", "queues/%2F/http", ""))


@contextlib.contextmanager
def _http_queue(url: str) -> Iterator[Callable[[str, str, str], bytes]]:
    login = base64.b64encode(b"guest:guest").decode()
    headers = {"Authorization": f"Basic {login}", "Content-Type": "application/json"}
    with contextlib.closing(http.client.HTTPConnection(urllib.parse.urlsplit(url).netloc)) as api:

        def ask(method: str, path: str, body: str) -> bytes:
            api.request(method, f"/api/{path}", body.encode() or None, headers)
            response = api.getresponse()
            assert response.status < 300, response.read()
            return response.read()

        ask("PUT", "queues/%2F/http", '{"durable": true}')
        yield ask
        ask("DELETE", "queues/%2F/http", "")
