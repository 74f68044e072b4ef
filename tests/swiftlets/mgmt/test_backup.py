import itertools
import threading

import pytest

import parleymq
from parleymq.admin import Admin
from testbed import processes
from testbed.managing import admin_json
from testbed.waiting import eventually


def test_a_backup_under_load_is_one_moment_of_the_store(tmp_path):
    """Each transaction sends a number to two queues and takes one from a third."""
    file, stop, committed = tmp_path / "backup.tar", threading.Event(), [0]

    def work(session):
        producers = [session.producer(name) for name in ("left", "right", "churn")]
        churn = session.consumer("churn")
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            for producer, body in zip(producers, (number, number, bytes(50_000)), strict=True):
                producer.send(body)
            if number:
                churn.receive(timeout=30).ack()
            session.commit()
            committed[0] = number + 1

    with (
        parleymq.Router(store_segment_bytes=200_000) as router,
        parleymq.connect(router.url) as connection,
    ):
        worker = threading.Thread(target=work, args=(connection.session(transacted=True),))
        worker.start()
        try:
            least = eventually(lambda: committed[0] > 50 and committed[0])
            admin_json(router, f"backup {file}")
        finally:
            stop.set()
            worker.join()
    assert file.stat().st_mode & 0o077 == 0
    assert processes.parleymq("restore", file, "--data", tmp_path / "data").returncode == 0
    with parleymq.Router(data=tmp_path / "data") as restored, Admin(restored.url) as admin:
        left, right = ([row["body"] for row in admin.view(q, 10_000)] for q in ("left", "right"))
        assert left == right == list(range(len(left)))
        assert len(left) >= least
        assert admin.get("/queues/churn")["ready"] == 1


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: data.replace(b"precious", b"prec1ous"), b"checksum"),
        (lambda data: data[: data.index(b"backup.json")], b"its end is missing"),
        (lambda data: data.replace(b"0000000001.seg", b"../0000001.seg", 1), b"not a whole backup"),
    ],
)
def test_a_damaged_backup_restores_nothing(admin, session, tmp_path, spoil, words):
    session.producer("q").send("precious")
    file = tmp_path / "backup.tar"
    admin.backup(file)
    file.write_bytes(spoil(file.read_bytes()))
    done = processes.parleymq("restore", file, "--data", tmp_path / "data")
    assert done.returncode == 1
    assert words in done.stderr
    assert not list(tmp_path.rglob("*.segment"))


def test_a_restore_never_overwrites_a_store(admin, tmp_path):
    admin.backup(tmp_path / "backup.tar")
    parleymq.Router(data=tmp_path / "data").start().stop()
    done = processes.parleymq("restore", tmp_path / "backup.tar", "--data", tmp_path / "data")
    assert b"already holds a store" in done.stderr
