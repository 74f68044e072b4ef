"""A message that was delivered never comes back as fresh, whatever ended the router's run."""

import os
import shutil

import pytest

import parleymq
from parleymq.swiftlets.store import disk
from testbed.processes import RouterProcess


@pytest.fixture
def router(tmp_path):
    with RouterProcess(tmp_path) as router:
        with parleymq.connect(router.url) as connection:
            connection.session().send("orders", "one")
        yield router


@pytest.fixture
def killed(router):
    """For all that this folder tells, a delivery may have followed its last sync."""
    router.kill()
    return router.data


def is_redelivered(data):
    with parleymq.Router(data=data) as router, parleymq.connect(router.url) as connection:
        (message,) = connection.session().browse("orders")
        return message.redelivered


def test_a_kill_loses_no_write_and_so_flags_nothing(killed):
    assert not is_redelivered(killed)


def test_nor_does_it_in_a_folder_that_was_renamed(killed, tmp_path):
    assert not is_redelivered(killed.rename(tmp_path / "renamed"))


def test_after_a_power_cut_everything_is_flagged_for_good(killed, tmp_path, monkeypatch):
    (tmp_path / "boot").write_text("another boot")
    monkeypatch.setattr(disk, "_BOOT_ID", tmp_path / "boot")
    assert is_redelivered(killed)
    assert is_redelivered(killed)


def test_a_boot_or_a_copy_after_a_clean_stop_flags_nothing(router, tmp_path, monkeypatch):
    router.stop()
    (tmp_path / "boot").write_text("another boot")
    monkeypatch.setattr(disk, "_BOOT_ID", tmp_path / "boot")
    assert not is_redelivered(shutil.copytree(router.data, tmp_path / "copy"))


def start_it_elsewhere(copy, data):
    return copy


def replace_the_folder(copy, data):
    shutil.rmtree(data)
    return shutil.copytree(copy, data)


def write_over_each_file(copy, data):
    return shutil.copytree(copy, data, dirs_exist_ok=True, copy_function=shutil.copyfile)


def write_over_changed_files_as_rsync_does(copy, data):
    return shutil.copytree(copy, data, dirs_exist_ok=True, ignore=shutil.ignore_patterns("lock"))


def link_the_lock_file(copy, data):
    (copy / "lock").unlink()
    os.link(data / "lock", copy / "lock")
    return copy


@pytest.mark.parametrize(
    "use",
    [
        start_it_elsewhere,
        replace_the_folder,
        write_over_each_file,
        write_over_changed_files_as_rsync_does,
        link_the_lock_file,
    ],
)
def test_a_copy_of_a_running_routers_folder_flags_what_was_delivered_since(use, router, tmp_path):
    copy = shutil.copytree(router.data, tmp_path / "copy")
    with parleymq.connect(router.url) as connection:
        assert not connection.session().consumer("orders").receive(60).redelivered
    router.kill()
    assert is_redelivered(use(copy, router.data))
