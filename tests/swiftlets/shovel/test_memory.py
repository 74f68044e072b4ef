"""Shovels share the router's memory budget."""

import pytest

import parleymq
from parleymq.admin import Admin
from testbed.waiting import eventually
from tests.support.shovels import bodies, fill, take, until, until_drained
from tests.support.small_budget import router, used  # noqa: F401

BODIES = [b"%100000d" % number for number in range(40)]
NAMES = "abcd"
REFUSING = {"x-max-length": 0, "x-overflow": "reject-publish"}


@pytest.mark.parametrize("remote_end", ["source", "destination"])
def test_stalled_shovels_stay_within_their_share_and_stop_no_other(router, remote_end):  # noqa: F811
    with parleymq.Router() as other, Admin(router.url) as admin:
        source, destination = (other, router) if remote_end == "source" else (router, other)

        def shovel(name, to):
            fill(source, name, BODIES)
            url = {f"{remote_end}_url": other.amqp_url}
            admin.create(f"/shovels/{name}", source_queue=name, destination_queue=to, **url)

        fill(destination, "full", [], REFUSING)
        for name in NAMES:
            shovel(name, "full")
            until(admin, name, lambda found: "refuses" in found["problem"])
        shovel("free", "open")
        until_drained(admin, "free")
        assert bodies(take(destination, "open")) == BODIES
        held = sum(admin.get(f"/shovels/{name}")["in_flight"] for name in NAMES) * len(BODIES[0])
        assert held <= admin.get("/memory/shovels")["used_bytes"]
        assert held < len(NAMES) * len(BODIES) * len(BODIES[0]) // 3
        for name in NAMES:
            admin.delete(f"/shovels/{name}")
        eventually(lambda: used(router, "shovels") == 0)
