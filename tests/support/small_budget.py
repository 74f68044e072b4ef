"""Fixtures for an embedded router with the least memory budget, and a disk with or without room."""

import contextlib
from unittest import mock

import pytest

import parleymq
from parleymq.swiftlets.net.scratch import ScratchFiles
from testbed.waiting import eventually

BUDGET = {"router": {"memory_bytes": 8 * 2**20}}
without_disk = pytest.mark.parametrize("has_disk", ["without disk"], indirect=True)


@pytest.fixture(params=["with disk", "without disk"])
def has_disk(request):
    no_room = mock.patch.object(ScratchFiles, "has_room", return_value=False)
    with contextlib.nullcontext() if request.param == "with disk" else no_room:
        yield request.param == "with disk"


@pytest.fixture
def router(tmp_path, caplog):
    """When the test's connections have gone, nothing of them is counted or left on disk."""
    with parleymq.Router(BUDGET | {"store": {"data": str(tmp_path)}}) as running:
        yield running
        uses = ("input", "output", "transactions", "connections")
        eventually(lambda: not any(used(running, use) for use in uses))
        eventually(lambda: not list(tmp_path.glob("scratch/*")))
    assert not [record for record in caplog.get_records("call") if record.exc_info]


def used(router, use):
    return getattr(router.kernel.budgets.memory, use).used_bytes
