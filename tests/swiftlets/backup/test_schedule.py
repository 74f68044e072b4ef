import contextlib
import os
import time

import pytest

import parleymq
from parleymq.admin import Admin, files
from parleymq.swiftlets.backup import folder as backup_folder
from parleymq.swiftlets.backup.history import BackupHistory
from parleymq.swiftlets.backup.swiftlet import BackupSwiftlet
from parleymq.swiftlets.kernel.kernel import StartError
from testbed import processes
from testbed.ha_group import EtcdServer, Group
from testbed.waiting import eventually
from tests.support.ha_load import contents

TO_DEAD = {"dead_letter_exchange": "", "dead_letter_key": "dead"}


def names(folder):
    return sorted(path.name for path in folder.glob("*.tar"))


@pytest.fixture
def known_id(monkeypatch):
    monkeypatch.setattr(BackupHistory, "store_id", lambda history: "ffffffff")


def name_at(seconds, router="router1"):
    return f"{router}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(seconds))}-ffffffff.tar"


def next_backup(folder):
    """Wait for a backup that begins after now, and return a link to it that is not pruned."""
    now, kept = name_at(time.time()), folder.parent / f"kept-{time.monotonic()}"

    def link():
        later = [name for name in names(folder) if name.startswith("router1-2") and name > now]
        with contextlib.suppress(IndexError, FileNotFoundError):
            os.link(folder / later[-1], kept)
            return kept

    return eventually(link, 60)


def restored(backup, queue):
    data = backup.with_name(f"{backup.name}-data")
    assert processes.parleymq("restore", backup, "--data", data).returncode == 0
    with parleymq.Router(data=data) as router:
        return contents(router.url, queue)


def history(router):
    return router.kernel.get(BackupSwiftlet).history


def test_backups_are_taken_on_schedule_and_only_the_newest_of_this_router_stay(tmp_path, known_id):
    folder = tmp_path / "backups"
    folder.mkdir()
    strangers = ["notes.tar", name_at(0, "router1-b"), "router1-19709999T000000Z-ffffffff.tar"]
    for name in (*strangers, name_at(0), name_at(1), f"{name_at(2)}.unfinished"):
        (folder / name).touch()
    options = {"backup_every_seconds": 1, "backup_keep": 2, "store_segment_bytes": 50_000}
    with parleymq.Router(backup_folder=folder, **options) as router:
        with parleymq.connect(router.url) as connection:
            bodies = [f"{number:10000}" for number in range(30)]
            connection.session().producer("orders").send_many(bodies)
        backup = next_backup(folder)
        eventually(
            lambda: len(names(folder)) == len(strangers) + 2 and name_at(1) not in names(folder)
        )
    assert set(strangers) < set(names(folder))
    assert not (folder / f"{name_at(2)}.unfinished").exists()
    assert backup.stat().st_mode & 0o077 == 0
    assert restored(backup, "orders") == bodies


def test_a_router_that_starts_empty_removes_no_backup_of_its_lost_store(tmp_path, caplog):
    folder = tmp_path / "backups"
    options = {"backup_folder": folder, "backup_every_seconds": 1, "backup_keep": 1}
    with parleymq.Router(**options) as router, parleymq.connect(router.url) as connection:
        connection.session().send("orders", "precious")
        next_backup(folder)
    last = names(folder)[-1]
    with parleymq.Router(**options):
        for _ in range(2):
            next_backup(folder)
    os.link(folder / last, tmp_path / "last")
    assert restored(tmp_path / "last", "orders") == ["precious"]
    assert caplog.text.count("of another store that had this router's name") == 1
    with parleymq.Router(data=tmp_path / "last-data", **options):
        eventually(lambda: last not in names(folder))


def test_a_restart_keeps_to_the_schedule_and_a_wrong_clock_does_not_stop_it(tmp_path, known_id):
    folder = tmp_path / "backups"
    folder.mkdir()
    (folder / name_at(time.time() + 10**6)).touch()
    options = {"data": tmp_path / "data", "backup_folder": folder, "backup_keep": 1}
    with parleymq.Router(**options) as router:
        at = eventually(lambda: history(router).last_at)
        eventually(lambda: names(folder) == [name_at(at)])
    os.rename(folder / name_at(at), folder / name_at(at - 86_398))
    with parleymq.Router(**options) as router:
        assert history(router).last_at >= at
        assert (
            eventually(lambda: history(router).last_at > at and history(router).last_at) >= at + 2
        )


def test_backups_of_a_busy_store_with_gaps_and_shared_bodies_are_whole(tmp_path):
    def busy_until_a_backup():
        for _ in range(10):
            session.send("passing", bytes(30_000))
        admin.run("/queues/passing", "purge")
        sent.append(f"{len(sent):300000}")
        session.send("short", sent[-1])
        return len(names(folder)) > 2 and len(sent) > 8

    folder, sent = tmp_path / "backups", []
    options = {"backup_every_seconds": 1, "backup_keep": 999, "store_segment_bytes": 200_000}
    with (
        parleymq.Router(backup_folder=folder, **options) as router,
        parleymq.connect(router.url) as connection,
        Admin(router.url) as admin,
    ):
        admin.create("/queues/dead")
        admin.create("/queues/short", max_length=1, overflow="drop-head", **TO_DEAD)
        session = connection.session()
        eventually(busy_until_a_backup, 60)
    dead = restored(folder / names(folder)[-1], "dead")
    assert dead and dead == sent[: len(dead)]


def test_a_damaged_store_does_not_push_good_backups_out(tmp_path, caplog):
    folder, data = tmp_path / "backups", tmp_path / "data"
    with parleymq.Router(data=data) as router, parleymq.connect(router.url) as connection:
        connection.session().send("orders", "precious")
    options = {"backup_folder": folder, "backup_every_seconds": 1, "backup_keep": 1}
    with parleymq.Router(data=data, **options) as router, Admin(router.url) as admin:
        eventually(lambda: names(folder))
        segment = next(path for path in data.glob("*.segment") if b"precious" in path.read_bytes())
        with open(segment, "r+b") as file:
            file.seek(segment.read_bytes().index(b"precious"))
            file.write(b"P")
        assert "checksum" in eventually(lambda: admin.get("/store")["backup_problem"])
        eventually(lambda: len(list(folder.iterdir())) == 1)
    assert "the backup failed, and the older ones are kept" in caplog.text
    assert "precious" in restored(folder / names(folder)[0], "orders")


def test_a_backup_leaves_room_for_the_store_and_is_tried_again(tmp_path, monkeypatch):
    usage = [(2**40, 0, 200 * 2**20)]
    monkeypatch.setattr(backup_folder.shutil, "disk_usage", lambda path: usage[0])
    folder = tmp_path / "backups"
    with parleymq.Router(
        data=tmp_path / "d", backup_folder=folder, backup_every_seconds=1
    ) as router:
        assert "free bytes" in eventually(lambda: history(router).problem)
        assert not names(folder)
        usage[0] = (0, 0, 0)
        eventually(lambda: names(folder) and not history(router).problem)


def test_a_tools_backup_counts_only_if_it_was_written(router, tmp_path, monkeypatch):
    def full(*paths):
        raise OSError("no space")

    with Admin(router.url) as admin:
        with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
            patch.setattr(files.Path, "replace", full)
            admin.backup(tmp_path / "backup.tar")
        assert admin.get("/store")["last_backup"] == ""
        admin.backup(tmp_path / "backup.tar")
        assert admin.get("/store")["last_backup"] >= time.strftime("%Y", time.gmtime())


def test_settings_that_cannot_work_are_refused(tmp_path):
    with pytest.raises(StartError, match="need --backup-folder"):
        parleymq.Router(backup_keep=3).start()
    with pytest.raises(StartError, match="outside the data folder"):
        parleymq.Router(data=tmp_path, backup_folder=tmp_path / "backups").start()


def test_in_a_group_the_next_active_carries_the_schedule_on(tmp_path):
    folder = tmp_path / "backups"
    options = ("--backup-folder", folder, "--backup-every-seconds", 1, "--backup-keep", 2)
    with (
        EtcdServer(tmp_path / "etcd") as etcd,
        Group(tmp_path, etcd, *options, "--ha-min-copies", 1) as group,
    ):
        first = group.grow_to(2).active()
        (standby,) = group.standbys()
        with parleymq.connect(group.url) as connection:
            session = connection.session()
            session.send("orders", "before")
            next_backup(folder)
            assert "backed up" not in standby.log()
            first.kill()
            session.send("orders", "after")
        backup = next_backup(folder)
        eventually(lambda: len(names(folder)) == 2)
    assert restored(backup, "orders") == ["before", "after"]


def test_a_restored_store_knows_of_the_backup_that_it_came_from(tmp_path):
    folder, data = tmp_path / "backups", tmp_path / "restored"
    with parleymq.Router(backup_folder=folder) as router:
        taken_at = eventually(lambda: history(router).last_at)
    assert processes.parleymq("restore", folder / names(folder)[0], "--data", data).returncode == 0
    with parleymq.Router(backup_folder=folder, data=data) as router:
        eventually(lambda: history(router).last_at == taken_at, 10)
