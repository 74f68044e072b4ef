"""RabbitMQ's own AMQP 1.0 client, which talks only to a broker of version 4 or later."""

from pathlib import Path

from tests.support.java import JavaProgram

EXPECTED = [
    "eu orders QUORUM true",
    *["ACCEPTED", "RELEASED", "ACCEPTED", "ACCEPTED", "3"],
    *["eu rejected true"] * 3,
    *["ACCEPTED", "1", "RELEASED"],
    "AmqpEntityDoesNotExistException",
    "pong",
]


def test_it_makes_uses_and_deletes_a_topology(router):
    source = Path(__file__).with_name("RabbitClient.java")
    program = JavaProgram(source, "com.rabbitmq.client:amqp-client:0.7.0")
    assert program.run(router.amqp_url).splitlines() == EXPECTED
