"""Each client's program does the same, and prints what it saw.

It shares work between two consumers, publishes to two subscribers, serves the queue `requests`,
and asks both itself and a native server through direct reply-to.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import parleymq
from testbed.dependencies import output_of
from testbed.stacks import VERSIONS
from tests.support.java import JavaProgram
from tests.support.node import NodeProgram

HERE = Path(__file__).parent
JARS = ("com.rabbitmq:amqp-client:5.25.0", "org.slf4j:slf4j-nop:1.7.36")
PROGRAMS = {
    "pika": lambda url: output_of([sys.executable, HERE / "pika_client.py", url]),
    "aio-pika": lambda url: output_of([sys.executable, HERE / "aio_pika_client.py", url]),
    "amqplib": lambda url: NodeProgram(HERE / "amqplib_client.js", "amqplib@0.10.9").run(url),
    "java": lambda url: JavaProgram(HERE / "RabbitClient.java", *JARS).run(url),
}
PROPERTIES = {"text": "grüße", "number": 2**40, "flag": True, "list": [1, "two"]}


def serve_once(session):
    request = session.consumer("native-requests").receive(timeout=100)
    answer = request.body[::-1]
    session.producer(request.reply_to).send(answer, correlation_id=request.correlation_id)


@pytest.mark.parametrize("version", [VERSIONS[0], VERSIONS[-1]])
@pytest.mark.parametrize("client", PROGRAMS)
def test_a_client_works_alone_and_with_native_clients(router, client, version):
    with ThreadPoolExecutor(1) as thread, parleymq.connect(router.url, version=version) as native:
        session = native.session()
        replies, served = session.consumer("replies"), session.consumer("topic:served.*")
        session.producer("native-requests")
        session.producer("requests").send(
            "hello", reply_to="replies", correlation_id="1", properties=PROPERTIES
        )
        thread.submit(serve_once, session)
        assert PROGRAMS[client](router.amqp_url).splitlines() == [
            "competing 135 246",
            "subscribers abc abc",
            "reply 7 PING",
            "reply 7 gnip",
        ]
        reply = replies.receive(timeout=30)
        assert (reply.body, reply.correlation_id, reply.properties) == (b"HELLO", "1", PROPERTIES)
        assert [served.receive(timeout=30).body for _ in range(2)] == [b"hello", b"ping"]
