"""A pika publisher resends what is unconfirmed, and a queue that detects duplicates has each once.

The full run is `SOAK_RESEND_KILLS=50`, with 100,000 messages.
"""

import os
import random

import pika
import pytest

from parleymq.admin import Admin
from tests.support.ha_load import contents

KILLS = int(os.environ.get("SOAK_RESEND_KILLS", 2))
MESSAGES = 2000 * KILLS
WINDOW = 500
ARGUMENTS = {"x-message-deduplication": True, "x-deduplication-window": 3_600_000}


class Publisher:
    def __init__(self):
        self.unconfirmed = dict.fromkeys(range(MESSAGES))
        self.publishes = 0

    def run(self, url, confirms=MESSAGES + 1, kill=None):
        """Publish until all is confirmed, or until `kill` has ended the connection."""
        waiting, in_flight, left = iter(list(self.unconfirmed)), {}, confirms
        tags = iter(range(1, MESSAGES + 1))

        def fill(channel):
            while len(in_flight) < WINDOW and (number := next(waiting, None)) is not None:
                properties = pika.BasicProperties(delivery_mode=2, message_id=str(number))
                channel.basic_publish("", "q", b"%d" % number, properties)
                in_flight[next(tags)] = number
                self.publishes += 1

        def confirmed(channel, method):
            nonlocal left
            assert isinstance(method, pika.spec.Basic.Ack)
            last = method.delivery_tag
            for tag in [tag for tag in in_flight if tag <= last] if method.multiple else [last]:
                left -= 1
                if left == 0:
                    kill()
                if left <= 0:
                    # This confirm and those behind it are lost with the connection.
                    return
                del self.unconfirmed[in_flight.pop(tag)]
            fill(channel)
            if not in_flight:
                connection.close()

        def opened(channel):
            channel.confirm_delivery(lambda frame: confirmed(channel, frame.method))
            channel.queue_declare("q", durable=True, arguments=ARGUMENTS)
            fill(channel)

        connection = pika.SelectConnection(
            pika.URLParameters(url),
            on_open_callback=lambda _: connection.channel(on_open_callback=opened),
            on_open_error_callback=lambda *_: connection.ioloop.stop(),
            on_close_callback=lambda *_: connection.ioloop.stop(),
        )
        connection.ioloop.start()
        connection.ioloop.close()


@pytest.mark.timeout(120 + 10 * KILLS)
def test_each_message_is_stored_once_through_kills_and_failovers(new_group):
    group, publisher, draw = new_group().grow_to(3), Publisher(), random.Random(1)
    for _ in range(KILLS):
        active = group.active()
        publisher.run(active.amqp_url, draw.randrange(1500, 2000), active.kill)
        assert not active.running
        active.start()
        group.wait_for_copies(3)
    publisher.run(group.active().amqp_url)
    assert not publisher.unconfirmed and publisher.publishes > MESSAGES
    assert sorted(map(int, contents(group.url, "q"))) == list(range(MESSAGES))
    with Admin(group.url) as admin:
        assert admin.get("/queues/q")["duplicates"] > 0
