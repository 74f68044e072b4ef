"""A log that has lost its end is damaged, and no other folder is taken for one."""

import os
import shutil

import pytest
from click.testing import CliRunner

import parleymq
from parleymq.admin import Admin
from parleymq.cli.commands import restore, store
from parleymq.swiftlets.kernel.kernel import StartError
from testbed.processes import RouterProcess

BODIES = [b"%01000d" % number for number in range(45)]
SEGMENT_BYTES = 16384


def running(data):
    return parleymq.Router(data=data, store_segment_bytes=SEGMENT_BYTES)


def send(router, bodies):
    with parleymq.connect(router.url) as connection:
        session = connection.session()
        for body in bodies:
            session.send("orders", body)


def browse(data):
    with running(data) as router, parleymq.connect(router.url) as connection:
        return list(connection.session().browse("orders"))


def run(command, *arguments):
    return CliRunner().invoke(command.command, list(map(str, arguments)))


def segments(data):
    return sorted(data.glob("*.segment"))


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """The folder after a clean stop with 43 messages, and after another with all 45."""
    folder = tmp_path_factory.mktemp("history")
    for name, bodies in (("earlier", BODIES[:43]), ("later", BODIES[43:])):
        with running(folder / "data") as router:
            send(router, bodies)
        shutil.copytree(folder / "data", folder / name)
    assert len(segments(folder / "earlier")) == len(segments(folder / "later")) > 2
    return folder


@pytest.fixture
def data(history, tmp_path):
    return shutil.copytree(history / "later", tmp_path / "data")


def delete_the_last(files, history):
    files[-1].unlink()
    return f"{files[-1]} is missing"


def delete_two(files, history):
    files[-1].unlink()
    files[-2].unlink()
    return f"{files[-2]} is missing, and 1 after it"


def cut_in_half(files, history):
    os.truncate(files[-1], files[-1].stat().st_size // 2)
    return f"{files[-1]} is damaged at offset"


def cut_between_commits(files, history):
    content = files[-1].read_bytes()
    at = content.rindex(content[20:28], 0, content.index(BODIES[-1]))
    os.truncate(files[-1], at)
    return f"{files[-1]} is damaged at offset {at}"


def zero_the_second_half(files, history):
    content = files[-1].read_bytes()
    files[-1].write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    return f"{files[-1]} is damaged at offset"


def put_an_older_copy_back(files, history):
    shutil.copy(history / "earlier" / files[-1].name, files[-1])
    return f"{files[-1]} is damaged at offset {files[-1].stat().st_size}"


def assert_is_refused(data, words):
    checked = run(store, "check", data)
    assert (checked.exit_code, words in checked.output) == (1, True), checked.output
    # A refused start must not make the next one succeed.
    for _ in range(2):
        with pytest.raises(StartError, match="store repair") as raised:
            running(data).start()
        assert words in str(raised.value)


@pytest.mark.parametrize(
    "damage",
    [
        delete_the_last,
        delete_two,
        cut_in_half,
        cut_between_commits,
        zero_the_second_half,
        put_an_older_copy_back,
    ],
)
def test_a_lost_end_after_a_clean_stop_is_damage(damage, data, history, tmp_path):
    assert_is_refused(data, damage(segments(data), history))
    left = b"".join(path.read_bytes() for path in segments(data))
    assert "whole commits are lost" in run(store, "repair", data, tmp_path / "new").output
    saved = browse(tmp_path / "new")
    assert [message.body for message in saved] == [body for body in BODIES if body in left]
    assert 0 < len(saved) < len(BODIES)
    assert all(message.redelivered for message in saved)


def test_a_folder_without_any_of_its_segments_does_not_start_empty(data):
    for path in segments(data):
        path.unlink()
    assert_is_refused(data, "is missing, and so is every other segment")


def test_a_segment_that_was_begun_is_missed_after_a_crash(tmp_path):
    with RouterProcess(tmp_path, "--store-segment-bytes", SEGMENT_BYTES) as router:
        send(router, BODIES)
    assert_is_refused(router.data, delete_the_last(segments(router.data), None))


def test_a_release_that_keeps_no_record_may_write_on_or_begin_another_log(data, history, tmp_path):
    (record,) = (history / "later").glob("log-end-*")
    with running(data) as router:
        send(router, BODIES)
    with running(tmp_path / "other") as router:
        send(router, BODIES[:1])
    for folder, count in ((data, 90), (tmp_path / "other", 1)):
        next(folder.glob("log-end-*")).unlink()
        shutil.copy(record, folder)
        assert run(store, "check", folder).exit_code == 0
        assert len(browse(folder)) == count


def test_a_whole_older_folder_may_be_laid_over_a_newer_one(data, history):
    shutil.copytree(history / "earlier", data, dirs_exist_ok=True)
    assert [len(browse(data)) for _ in range(2)] == [43, 43]


def test_a_copy_that_a_busy_router_outruns_is_sound(data, tmp_path):
    (tmp_path / "copy").mkdir()
    with running(data) as router:
        listed = sorted(data.iterdir())
        for path in segments(data):
            shutil.copy(path, tmp_path / "copy")
        send(router, BODIES)
    for path in listed:
        if path.exists() and path.suffix != ".segment":
            shutil.copy(path, tmp_path / "copy")
    assert len(browse(tmp_path / "copy")) == len(BODIES)


def test_a_backup_may_be_restored_where_the_segments_were_removed(data, tmp_path):
    with running(data) as router, Admin(router.url) as admin:
        admin.backup(tmp_path / "backup.tar")
        send(router, BODIES)
    for path in segments(data):
        path.unlink()
    assert run(restore, tmp_path / "backup.tar", "--data", data).exit_code == 0
    assert len(browse(data)) == len(BODIES)


def test_a_restored_folder_misses_its_end_too(data, history, tmp_path):
    with running(data) as router, Admin(router.url) as admin:
        admin.backup(tmp_path / "backup.tar")
    assert run(restore, tmp_path / "backup.tar", "--data", tmp_path / "new").exit_code == 0
    assert_is_refused(tmp_path / "new", cut_in_half(segments(tmp_path / "new"), history))
