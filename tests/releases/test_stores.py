"""A data folder that a release has made, and its backups, go to today's package and back.

tests/swiftlets/store/test_released_package.py has what is special about format 1.
"""

import pytest

import parleymq
from parleymq.admin import Admin

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200)]


def test_a_folder_and_its_backups_go_back_and_forth(released, current, tmp_path):
    def check_and_add(router, number):
        with parleymq.connect(router.url) as connection, Admin(router.url) as admin:
            session = connection.session()
            subscriber = session.consumer("topic:news", durable="archive")
            assert [subscriber.receive(30).body for _ in range(number)] == list(range(number))
            subscriber.close()
            session.send("topic:news", number)
            session.send("orders", number)
            assert [message.body for message in session.browse("orders")] == [*range(number + 1)]
            admin.create(f"/policies/p{number}", pattern="^x$", definition={"max-length": 1})
            assert len(admin.list("/policies")) == number + 1
            admin.backup(router.folder / f"{number}.tar")

    # Each router is killed, so the next one has to recover.
    for number, package in enumerate([released, current, released]):
        with package.router(tmp_path / "kept") as router:
            check_and_add(router, number)
    for number, package in enumerate([current, released]):
        folder = tmp_path / f"restored{number}"
        package.parleymq("restore", tmp_path / f"kept/{number}.tar", "--data", folder / "data")
        with package.router(folder) as router:
            check_and_add(router, number + 1)
