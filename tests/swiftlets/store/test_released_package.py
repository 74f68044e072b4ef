"""A folder goes back and forth between the real released package and this one, until the raise."""

import pytest

import parleymq
from parleymq.admin import Admin
from testbed.processes import COMMAND, RouterProcess
from testbed.processes import parleymq as run
from testbed.releases import released_command
from testbed.waiting import eventually

COMMITTED = [b"%200000d" % number for number in range(40)]
REJECTED = b"rejected".ljust(20_000)


def churn_until_copied(router):
    """Pass messages through until the cleaner has removed every segment that is there now."""
    before = set(router.data.glob("*.segment"))
    with parleymq.connect(router.url) as connection:
        session = connection.session()
        consumer = session.consumer("churn")

        def is_copied():
            session.send("churn", bytes(500_000))
            consumer.receive(30).ack()
            return not any(path.exists() for path in before)

        eventually(is_copied, 120)


def check(router, format):
    with parleymq.connect(router.url) as connection, Admin(router.url) as admin:
        found = {
            queue: [message.body for message in connection.session().browse(queue)]
            for queue in ("old", "even", "odd", "dead-letters")
        }
        assert list(found.values()) == [[b"old"], COMMITTED[::2], COMMITTED[1::2], [REJECTED]]
        assert admin.get("/store")["format"] == format


def test_retries_groups_and_keys_go_back_and_forth_in_format_1(tmp_path):
    def send(session, *bodies):
        for body in bodies:
            session.send("grouped", body, message_id=body, properties={"x-group-id": "g"})

    def bodies(session, queue):
        return [message.body for message in session.browse(queue)]

    released = released_command()
    router = RouterProcess(tmp_path, command=released)
    router.start().stop()

    router.command, router.arguments = COMMAND, ["--queues-retry-step-ms", 3_600_000]
    with router, Admin(router.url) as admin, parleymq.connect(router.url) as connection:
        arguments = {"x-message-groups": True, "x-message-deduplication": True}
        admin.create("/queues/grouped", arguments=arguments, deduplication_window_ms=3_600_000)
        admin.create("/policies/p", pattern="^grouped$", definition={"delayed-retry-type": "all"})
        session = connection.session()
        send(session, "first", "second", "first")
        session.producer("bare").send_many(["kept", "consumed"])
        for queue, failures in (("grouped", 2), ("bare", 4)):
            consumer = session.consumer(queue)
            for _ in range(failures):
                consumer.receive(30).release()
        eventually(lambda: [row["delayed"] for row in admin.list("/queues")] == [2, 1])

    router.command, router.arguments = released, []
    with router, parleymq.connect(router.url) as connection:
        session = connection.session()
        assert bodies(session, "grouped") == ["first", "second"]
        assert bodies(session, "bare") == ["kept", "consumed"]
        consumer = session.consumer("bare")
        assert consumer.receive(30).body == "kept"
        consumer.receive(30).ack()

    router.command = COMMAND
    with router, Admin(router.url) as admin, parleymq.connect(router.url) as connection:
        send(connection.session(), "second", "third")
        assert bodies(connection.session(), "grouped") == ["second", "third"]
        assert [(row["ready"], row["delayed"]) for row in admin.list("/queues")] == [(0, 1), (2, 1)]
        assert admin.get("/store")["format"] == 1


def test_a_folder_of_format_1_goes_back_until_it_is_raised(tmp_path):
    released = released_command()
    router = RouterProcess(tmp_path, "--store-segment-bytes", 2**20, command=released)
    with router, parleymq.connect(router.url) as connection:
        connection.session().producer("old").send_many([b"old"])
        connection.session().producer("doomed").send_many([REJECTED])

    router.command = COMMAND
    with router:
        with parleymq.connect(router.url) as connection:
            connection.session().consumer("doomed").receive(30).reject()
        churn_until_copied(router)
        with parleymq.connect(router.url) as connection:
            session = connection.session(transacted=True)
            for number, body in enumerate(COMMITTED):
                session.send(["even", "odd"][number % 2], body)
            session.commit()
        check(router, 1)
        # The transaction is spread over several commits, or it would be in one large segment.
        assert max(path.stat().st_size for path in router.data.glob("*.segment")) < 6 * 2**20

    router.command = released
    with router:
        churn_until_copied(router)
        check(router.crash_and_restart(), 1)

    router.command = COMMAND
    with router:
        with Admin(router.url) as admin:
            definitions = {"queues": [{"name": "s", "vhost": "/", "type": "stream"}]}
            [skipped] = admin.import_definitions(definitions, skip_unsupported=True).unsupported
            assert "raise_format /store" in skipped
            admin.run("/store", "raise_format")
        check(router.crash_and_restart(), 2)
    assert run("store", "check", router.data).returncode == 0

    before = {path: path.read_bytes() for path in router.data.glob("*.segment")}
    router.command = released
    with pytest.raises(AssertionError, match="has store format 2"):
        router.start()
    assert router.process.wait(30) == 1
    assert {path: path.read_bytes() for path in router.data.glob("*.segment")} == before


def test_a_saved_setting_outlasts_a_change_of_its_default(tmp_path):
    released, path = released_command(), "/settings/queues.memory_bytes"
    router, saved = RouterProcess(tmp_path), None
    for number, router.command in enumerate([released, COMMAND, released], 1):
        with router, Admin(router.url) as admin:
            assert saved is None or admin.get(path)["value"] == saved
            saved = number * 10**7
            admin.set(path, value=saved)
