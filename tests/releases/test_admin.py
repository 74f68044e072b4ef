"""One package's admin tool and Admin API manage the other's router, directly and over a link."""

import json

import pytest

import parleymq
from parleymq.admin import Admin
from testbed.managing import names

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200)]

RELEASED_API = """
from parleymq.admin import Admin
with Admin() as admin:
    far = admin.router("far")
    far.retire("smqp", 400)
    print([use.retired for use in far.versions() if (use.family, use.version) == ("smqp", 400)])
    far.restore("smqp", 400)
    print(far.get("/stacks/smqp/400")["retired"], admin.move("b", "a"), admin.purge("a"))
    print(next(admin.watch("/queues", ["ready"], match="a")).rows)
"""


def fill(router, queue, count):
    with parleymq.connect(router.url) as connection:
        connection.session().producer(queue).send_many(range(count))


def test_scripts_and_programs_for_the_release_work_in_both_directions(packages, tmp_path):
    tool, server = packages
    with (
        server.router(tmp_path / "near", "--name", "near") as near,
        tool.router(tmp_path / "far", "--name", "far", "--connect", near.url) as far,
    ):
        fill(near, "a", 1100)
        *_, routers, _, moved, why, _, retired, _, served, _, backup, _, imported, listed = (
            tool.admin(
                near,
                "wr far; ar; new /queues/b max_length=2000; move /queues/a b; why /queues/b;"
                " retire smqp 400; lc /stacks/smqp/400; restore smqp 400; lc /stacks/smqp/400;"
                f" export {tmp_path}/defs.json; backup {tmp_path}/backup.tar;"
                f" sr far; import {tmp_path}/defs.json; all lc /queues --columns max_length",
            )
        )
        assert [(each["name"], each["problem"]) for each in routers] == [
            ("far", None),
            ("near", None),
        ]
        assert (moved, why[0]["cause"]) == ({"moved": 1100}, "no consumer")
        assert (retired["retired"], served["retired"]) == (True, False)
        assert backup["bytes"] > 0
        assert imported["changes"]["queues"] == 2
        assert [row["max_length"] for row in listed] == [None, 2000] * 2
        # From here, the other package's router is reached over the link.
        pin = "-Dswiftmq.mgmt.version=400"
        assert tool.admin(far, "sr near; lc /queues/b", pin)[1]["ready"] == 1100
        printed = tool.run("-c", RELEASED_API, PARLEYMQ_URL=near.url)
        assert printed == "[True]\nFalse 1100 1100\n[{'name': 'a', 'ready': 0}]\n"


def test_todays_commands_work_on_a_released_router(released, current, tmp_path):
    with released.router(tmp_path) as router:
        fill(router, "a", 3)
        *_, listed, exported, _, _, stack = current.admin(
            router,
            "new b; move /queues/a /queues/b 2; lc queues --sort -ready --limit 1;"
            f" all export {tmp_path}/defs.json; retire smqp/400; reinstate smqp/400; lc smqp/400",
        )
        assert (names(listed), listed[0]["ready"], stack["retired"]) == (["b"], 2, False)
        assert names(json.loads((tmp_path / exported[0]["file"]).read_text())["queues"]) == [*"ab"]
        reports = []
        with Admin(router.url, progress=reports.append) as admin:
            assert (admin.move("b", "a"), reports[0].stage) == (2, "moving")
            with (
                parleymq.connect(router.url, version=400),
                pytest.raises(parleymq.PreconditionFailed, match="; force=True retires it"),
            ):
                admin.retire("smqp", 400)
            with pytest.raises(parleymq.Unsupported, match="skip_unsupported=True imports"):
                admin.import_definitions({"exchanges": [{"name": "x", "type": "x-unheard-of"}]})


def test_the_released_tool_takes_the_option_that_todays_router_names(released, current, tmp_path):
    with current.router(tmp_path) as router, parleymq.connect(router.url, version=400):
        done = released.attempt(
            "-m", "parleymq", "admin", "--url", router.url, "-c", "retire smqp 400"
        )
        assert "; force=true retires it anyway" in done.stderr
        assert released.admin(router, "retire smqp 400 force=true")[0]["cut_off"]
