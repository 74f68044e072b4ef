"""Load on an HA group that records what was confirmed, and the checker of that record."""

import contextlib
import itertools
import threading
import time

import pika
from pika.adapters.utils.connection_workflow import AMQPConnectorException

import parleymq
from testbed.waiting import eventually

QUEUE = "history"
# pika raises ValueError for a socket that was reset just after it connected.
PIKA_FAILURES = (pika.exceptions.AMQPError, AMQPConnectorException, OSError, ValueError)


class Load:
    """A native sender that follows failovers, and two AMQP senders that stay with each instance.

    One of the two sends what is not persistent, so that its confirms wait for no standby.
    """

    def __init__(self, group):
        self.group = group
        self.native_count = 0
        self.native_error = None
        self.confirmed = []
        """Each AMQP message: its body, instance, connection, and when it was sent and confirmed."""
        self._transient = []
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=self._send_natively, daemon=True)]
        for sender in itertools.product(group.members, (True, False)):
            self._threads.append(threading.Thread(target=self._send_to, args=sender, daemon=True))

    def __enter__(self):
        with parleymq.connect(self.group.url) as connection:
            connection.session().producer(QUEUE)
        for thread in self._threads:
            thread.start()
        self.wait_for_progress()
        return self

    def __exit__(self, *exception):
        self._stopping.set()

    def wait_for_progress(self):
        native, amqp = self.native_count, len(self.confirmed)
        eventually(
            lambda: (
                (self.native_error or self.native_count > native + 10)
                and len(self.confirmed) > amqp + 1
            ),
            90,
        )

    def wait_for_confirm_from_another(self, member):
        count = len(self.confirmed)
        eventually(lambda: any(entry[1] != member.port for entry in self.confirmed[count:]), 90)

    def violations(self):
        """Stop, read the queue, and compare."""
        self._stopping.set()
        for thread in self._threads:
            thread.join(60)
        stored = contents(self.group.url, QUEUE)
        problems = [f"the native sender failed: {self.native_error!r}"] if self.native_error else []
        native = [body for body in stored if isinstance(body, int)]
        if native[: self.native_count] != list(range(self.native_count)):
            problems.append("confirmed native messages were lost, repeated or reordered")
        if len(set(native)) != len(native):
            problems.append("a native message was stored twice")
        if lost := {entry[0] for entry in self.confirmed} - set(stored):
            problems.append(f"{len(lost)} confirmed AMQP messages were lost")
        for one, other in itertools.combinations(self._reigns(), 2):
            if one[0] != other[0] and one[1] < other[2] and other[1] < one[2]:
                problems.append(f"{one[0]} and {other[0]} confirmed at the same time")
        return problems

    def _reigns(self):
        """For each connection: its instance was active from the first confirm to the last send."""
        reigns = {}
        for _, port, connection, sent, confirmed in self.confirmed + self._transient:
            reigns.setdefault((port, connection), [port, confirmed, sent])[2] = sent
        return [reign for reign in reigns.values() if reign[1] < reign[2]]

    def _send_natively(self):
        try:
            with parleymq.connect(self.group.url) as connection:
                producer = connection.session().producer(QUEUE)
                while not self._stopping.wait(0.01):
                    first = self.native_count
                    self.native_count += producer.send_many(range(first, first + 10))
        except parleymq.ParleyError as error:
            self.native_error = error

    def _send_to(self, member, is_persistent):
        numbers, properties = (
            itertools.count(),
            pika.BasicProperties(delivery_mode=1 + is_persistent),
        )
        queue, record = (QUEUE, self.confirmed) if is_persistent else ("none", self._transient)
        for attempt in zip(itertools.count(), itertools.repeat(is_persistent)):
            if self._stopping.wait(0.1):
                return
            with (
                contextlib.suppress(*PIKA_FAILURES),
                pika.BlockingConnection(pika.URLParameters(member.amqp_url)) as connection,
            ):
                channel = connection.channel()
                channel.confirm_delivery()
                while not self._stopping.wait(0.01):
                    body, sent = f"{member.port}-{next(numbers)}".encode(), time.monotonic()
                    channel.basic_publish("", queue, body, properties, mandatory=is_persistent)
                    record.append((body, member.port, attempt, sent, time.monotonic()))


def contents(url, queue):
    """Every body in the queue, which is left there."""
    with parleymq.connect(url) as connection:
        return [message.body for message in connection.session().browse(queue)]
