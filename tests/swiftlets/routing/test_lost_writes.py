"""What may have been delivered by a run whose last writes are lost comes again as redelivered."""

import signal

import parleymq
from testbed.processes import RouterProcess
from testbed.waiting import eventually


def cut_power(router):
    router.kill()
    (router.data / "lock").unlink()
    router.start()


def test_a_neighbours_resent_message_is_flagged_and_its_next_is_not(tmp_path):
    with (
        RouterProcess(tmp_path / "far", "--name", "far") as far,
        RouterProcess(tmp_path / "near", "--name", "near", "--connect", far.url) as near,
        parleymq.connect(near.url) as connection,
    ):
        session = connection.session()

        def producer_or_none():
            try:
                return session.producer("orders@far")
            except parleymq.NotFound:
                return None

        producer = eventually(producer_or_none)
        far.process.send_signal(signal.SIGSTOP)
        producer.send("in doubt")
        cut_power(far)
        with parleymq.connect(far.url) as there:
            consumer = there.session().consumer("orders")
            assert consumer.receive(60).redelivered
            producer.send("fresh")
            assert not consumer.receive(60).redelivered


def test_an_old_message_is_flagged_as_a_dead_letter_too_and_a_new_one_is_not(tmp_path):
    with RouterProcess(tmp_path) as router:
        with parleymq.connect(router.url) as connection:
            connection.session().send("orders", "old")
        cut_power(router)
        with parleymq.connect(router.url) as connection:
            session = connection.session()
            session.send("orders", "new")
            orders, letters = session.consumer("orders"), session.consumer("dead-letters")
            for expected in (("old", True), ("new", False)):
                orders.receive(60).reject()
                letter = letters.receive(60)
                assert (letter.body, letter.redelivered) == expected
