"""Fills and empties queues of any AMQP 0-9-1 broker, for tests of shovels."""

import contextlib
import subprocess

import pika

from testbed.waiting import eventually


@contextlib.contextmanager
def channel_of(broker):
    with pika.BlockingConnection(pika.URLParameters(broker.amqp_url)) as connection:
        yield connection.channel()


def fill(broker, queue, bodies, arguments=None, **properties):
    """Persistent, and on disk when it returns."""
    with channel_of(broker) as channel:
        channel.queue_declare(queue, durable=True, arguments=arguments)
        channel.tx_select()
        for body in bodies:
            channel.basic_publish(
                "", queue, body, pika.BasicProperties(delivery_mode=2, **properties)
            )
        channel.tx_commit()


def numbered(count):
    return [b"%d" % number for number in range(count)]


def depth(broker, queue):
    with channel_of(broker) as channel:
        return channel.queue_declare(queue, passive=True).method.message_count


def take(broker, queue, count=None):
    """That many deliveries, or all that are there now: (method, properties, body) for each."""
    count = depth(broker, queue) if count is None else count
    with channel_of(broker) as channel:
        deliveries = channel.consume(queue, inactivity_timeout=30)
        taken = [next(deliveries) for _ in range(count)]
        assert all(method is not None for method, _, _ in taken)
        if taken:
            channel.basic_ack(taken[-1][0].delivery_tag, multiple=True)
        return taken


def bodies(deliveries):
    return [body for _, _, body in deliveries]


def until(admin, name, condition):
    """Wait for the shovel's properties to meet the condition, and return them."""
    seen = {}

    def met():
        seen.update(admin.get(f"/shovels/{name}"))
        return condition(seen)

    try:
        eventually(met, 60)
    except AssertionError as error:
        raise AssertionError(seen) from error
    return seen


def until_drained(admin, name):
    return until(admin, name, lambda shovel: shovel["drained"])


def migrate(rabbitmq, router, *arguments):
    return ["migrate", rabbitmq.amqp_url, "--url", router.url, "--settle", "0.6", *arguments]


@contextlib.contextmanager
def running(command, log, **options):
    with open(log, "w") as out, subprocess.Popen(command, stdout=out, stderr=out, **options) as it:
        try:
            yield it
        finally:
            it.kill()
