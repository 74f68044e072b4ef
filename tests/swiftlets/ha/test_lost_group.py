"""A group whose folders are all lost comes back from a backup, while etcd has survived."""

import re
import shutil

import pytest

import parleymq
from parleymq.admin import Admin
from testbed import programs
from testbed.processes import parleymq as run
from testbed.waiting import eventually
from tests.docs import markdown
from tests.docs.reader import Reader
from tests.support.ha_load import contents


def blocks(page, heading):
    text = (markdown.ROOT / "docs" / page).read_text().partition(f"\n## {heading}\n")[2]
    return list(markdown.blocks(text.partition("\n## ")[0]))


def test_a_destroyed_group_is_restored_by_following_the_runbook(tmp_path):
    programs.require("etcd")
    programs.require("curl")
    with Reader(tmp_path) as reader:
        reader.follow(blocks("high-availability.md", "Setting up")[0])
        url = reader.local("smqp://127.0.0.1:5681,127.0.0.1:5682,127.0.0.1:5683")
        with Admin(url) as admin:
            admin.backup(tmp_path / "backup.tar")
        for port, folder in zip(("5681", "5682", "5683"), "abc", strict=True):
            reader.stop(reader.port(port))
            shutil.rmtree(tmp_path / folder)

        for block in blocks("recovery.md", "A lost group"):
            block.marks.clear()
            reader.follow(block)
        with parleymq.connect(url) as connection:
            connection.session().send("orders", "after")
        assert contents(url, "orders") == ["hello", "after"]
        with Admin(url) as admin:
            eventually(lambda: admin.get("/ha")["copies"] == 3)
            eventually(lambda: [row["state"] for row in admin.list("/instances")] == ["up"] * 3)


@pytest.mark.long
def test_the_logs_lead_to_the_backup_and_a_folder_that_turns_up_keeps_its_messages(
    new_group, tmp_path
):
    group = new_group("--ha-lease-seconds", 2).grow_to(2)
    restored, found = group.members
    with parleymq.connect(group.url) as connection, Admin(group.url) as admin:
        connection.session().send("orders", "in the backup")
        admin.backup(tmp_path / "backup.tar")
        connection.session().send("orders", "since")
    for member in group.members:
        member.kill()
    shutil.rmtree(restored.data)
    assert run("restore", tmp_path / "backup.tar", "--data", restored.data).returncode == 0
    empty = group.add()
    empty.data.mkdir(parents=True)
    empty.arguments += ["--ha-force", run("ha", "id", empty.data).stdout.decode().strip()]
    restored.start()
    advice = eventually(lambda: re.search(r"such as a backup.*--ha-force (\w+)", restored.log()))
    empty.start()
    eventually(lambda: f"its folder is empty, so see the log of {advice[1]}" in empty.log())
    empty.stop()

    restored.stop()
    restored.arguments += ["--ha-force", advice[1]]
    assert restored.start() is group.active()
    found.start()
    group.wait_for_copies(2)
    assert contents(group.url, "orders") == ["in the backup"]
    (file,) = found.data.glob("set-aside-*")
    assert run("ha", "recover", file, "--url", group.url).returncode == 0
    assert contents(group.url, "orders") == ["in the backup", "since"]
