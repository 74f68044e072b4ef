"""`kill -9` under load, with segments so small that kills also hit sealing and cleaning."""

import contextlib
import itertools
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import parleymq
from testbed.processes import RouterProcess
from testbed.stacks import VERSIONS
from testbed.waiting import eventually

ROUNDS = int(os.environ.get("SOAK_KILL_ROUNDS", 10))


def body(round, number):
    return [round, number, bytes([number % 256]) * (number * 37 % 300)]


class Flow:
    """One queue's producer and consumer, through all rounds."""

    def __init__(self, queue, most_at_once):
        self.queue = queue
        self.most_at_once = most_at_once
        self.confirmed = [0] * ROUNDS
        self.seen = {}

    def produce(self, url, version, round):
        chance = random.Random(round)
        with self.session(url, version) as session:
            producer = session.producer(self.queue)
            while True:
                first = self.confirmed[round]
                numbers = range(first, first + chance.randint(1, self.most_at_once))
                self.confirmed[round] += producer.send_many(body(round, n) for n in numbers)

    def consume(self, url, version):
        with self.session(url, version) as session:
            for message in session.consumer(self.queue):
                if message.body == "end":
                    return
                assert message.body == body(*message.body[:2])
                self.seen.setdefault(tuple(message.body[:2]))

    def check(self, url):
        with parleymq.connect(url) as connection:
            connection.session().producer(self.queue).send("end")
        self.consume(url, None)
        rounds = itertools.groupby(self.seen, key=lambda pair: pair[0])
        for (round, pairs), (expected, confirmed) in zip(
            ((round, list(pairs)) for round, pairs in rounds),
            enumerate(self.confirmed),
            strict=True,
        ):
            assert pairs == [(expected, number) for number in range(len(pairs))]
            assert len(pairs) >= confirmed, f"{self.queue} lost messages in round {round}"

    @staticmethod
    @contextlib.contextmanager
    def session(url, version):
        with parleymq.connect(url, version=version, reconnect=False) as connection:
            yield connection.session()


def test_no_confirmed_message_is_lost_and_order_holds(tmp_path):
    chance = random.Random(9)
    flowing, waiting = Flow("flowing", 300), Flow("waiting", 3)
    with RouterProcess(tmp_path, "--store-segment-bytes", 32768) as router:
        for round, version in zip(range(ROUNDS), itertools.cycle(VERSIONS)):
            with ThreadPoolExecutor() as pool:
                parties = [
                    pool.submit(flowing.produce, router.url, version, round),
                    pool.submit(waiting.produce, router.url, version, round),
                    pool.submit(flowing.consume, router.url, chance.choice(VERSIONS)),
                ]
                try:
                    eventually(lambda r=round: flowing.confirmed[r] and waiting.confirmed[r])
                    time.sleep(chance.uniform(0, 0.3))
                finally:
                    router.kill()
            for party in parties:
                assert isinstance(party.exception(), parleymq.ConnectionLost), party.result()
            router.start()
        flowing.check(router.url)
        waiting.check(router.url)
    assert "Traceback" not in router.log()
