"""A message that was delivered never comes back as fresh, whatever ended the router's run."""

import shutil

import pytest

import parleymq
from parleymq.swiftlets.store import disk
from tests.support.processes import RouterProcess


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """For all that this folder tells, a delivery may have followed its last sync."""
    with RouterProcess(tmp_path_factory.mktemp("killed")) as router:
        with parleymq.connect(router.url) as connection:
            connection.session().send("orders", "one")
        router.process.kill()
        router.process.wait()
    return router.data


def is_redelivered(data):
    with parleymq.Router(data=data) as router, parleymq.connect(router.url) as connection:
        (message,) = connection.session().browse("orders")
        return message.redelivered


def test_a_kill_loses_no_write_and_so_flags_nothing(killed, tmp_path):
    assert not is_redelivered(shutil.copytree(killed, tmp_path / "data"))


def test_after_a_power_cut_everything_is_flagged_for_good(killed, tmp_path, monkeypatch):
    data = shutil.copytree(killed, tmp_path / "data")
    (tmp_path / "boot").write_text("another boot")
    monkeypatch.setattr(disk, "_BOOT_ID", tmp_path / "boot")
    assert is_redelivered(data)
    assert is_redelivered(data)


def test_a_boot_after_a_clean_stop_flags_nothing(killed, tmp_path, monkeypatch):
    data = shutil.copytree(killed, tmp_path / "data")
    parleymq.Router(data=data).start().stop()
    (tmp_path / "boot").write_text("another boot")
    monkeypatch.setattr(disk, "_BOOT_ID", tmp_path / "boot")
    assert not is_redelivered(data)
