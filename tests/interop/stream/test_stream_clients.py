"""RabbitMQ's stream clients, each with its default settings and the same steps."""

import sys
from pathlib import Path

import pytest

from testbed.dependencies import output_of
from tests.support.go import GoProgram
from tests.support.java import JavaProgram

HERE = Path(__file__).parent
CLIENTS = {
    "rstream": lambda port: output_of([sys.executable, HERE / "rstream_client.py", port]),
    "java": lambda port: JavaProgram(
        HERE / "StreamClient.java", "com.rabbitmq:stream-client:1.11.0"
    ).run(port),
    "go": lambda port: GoProgram(
        HERE / "stream_client.go", "github.com/rabbitmq/rabbitmq-stream-go-client@v1.8.1"
    ).run(port),
}
EXPECTED = [
    # A named publisher sends a and b, and then b and c. Another sends a compressed batch.
    "first: 0=a 1=b 2=c 3=d 4=e",
    "sequence: 3",
    "from 4: 4=e",
    "stored: 2",
    "filtered: 6=blue",
    # One single active consumer reads all the partitions of a super stream.
    "partitions: orders-eu=eu orders-us=us",
]


@pytest.mark.parametrize("client", CLIENTS)
def test_it_publishes_replays_filters_and_reads_a_super_stream(router, client):
    assert CLIENTS[client](router.port).splitlines() == EXPECTED
