"""What the admin tool says besides results: the options that errors suggest, and progress."""

import json
import re

import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.stacks.mgmt.engine import hints
from testbed.managing import admin_command, admin_json
from testbed.stacks import VERSIONS
from testbed.web import Http, http_url
from tests.support.terminals import on_a_terminal

UNSUPPORTED = {"exchanges": [{"name": "x", "vhost": "/", "type": "x-unheard-of"}]}


def error_of(router, commands):
    done = admin_command(router, "-c", commands)
    assert done.returncode == 1
    return done.stderr.decode()


def test_each_door_spells_an_option_in_its_own_way(router, admin, tmp_path):
    (file := tmp_path / "definitions").write_text(json.dumps(UNSUPPORTED))
    words = "; {} lists what is not supported, and {} imports the rest".format
    assert words("--dry-run", "--skip-unsupported") in error_of(router, f"all import {file}")
    with pytest.raises(parleymq.Unsupported, match=words("dry_run=True", "skip_unsupported=True")):
        admin.import_definitions(UNSUPPORTED)
    http = Http(http_url(router))
    reason = http("POST", "/api/definitions", UNSUPPORTED).value["reason"]
    assert "--skip-unsupported in parleymq admin imports" in reason
    login = http("POST", "/explorer/login", {"user": "guest", "password": "guest"})
    headers = {"Cookie": login.headers["Set-Cookie"], "X-Explorer-Proof": login.value["result"]}
    values = {"command": "import", "values": {"document": UNSUPPORTED}}
    body = {"operation": "run", "path": "/router", "values": values}
    reason = http("POST", "/explorer/ask", body, headers).value["reason"]
    assert words('"Dry run"', '"Skip unsupported"') in reason


def test_a_name_that_looks_like_a_hint_is_left_alone():
    error = parleymq.NotFound(f"no queue 'a; {hints.FORCE}'")
    assert str(hints.respell(error, hints.in_python)) == f"no queue 'a; {hints.FORCE}'"


def test_a_wrong_option_is_named_as_it_was_typed(router):
    assert "--dry-rum is unknown" in error_of(router, "import file --dry-rum")
    assert "--sort is for a collection" in error_of(router, "lc /router --sort name")


def test_a_stack_is_retired_and_reinstated_by_any_spelling(router, admin):
    old = VERSIONS[0]
    with parleymq.connect(router.url, version=old):
        assert "; --force retires it anyway" in error_of(router, f"retire smqp/{old}")
    with pytest.raises(parleymq.PreconditionFailed, match=r"another version with version=\.\.\.$"):
        admin.retire("mgmt", admin.version)
    shown = f"lc /stacks/smqp/{old} --columns retired"
    script = "".join(
        f"retire /stacks/smqp/{old} --force; {shown}; {again}; {shown};"
        for again in (f"reinstate smqp {old}", f"reinstate smqp/{old}", f"restore smqp {old}")
    )
    *results, overview, stacks = admin_json(router, script + "help; help /stacks")
    assert [row["retired"] for row in results[1::2]] == [True, False] * 3
    assert all("reinstate" in text and "restore" not in text for text in (overview, stacks))


def test_long_work_counts_up_to_its_total(router, session, tmp_path):
    session.producer("a").send_many([b"x"] * 2500)
    reports = []
    with Admin(router.url, timeout=30, progress=reports.append) as admin:
        admin.create("b")
        admin.why("a")
        assert reports == []
        assert admin.move("a", "b") == 2500
        admin.import_definitions({"queues": [{"name": f"q{number}"} for number in range(600)]})
        size = admin.backup(tmp_path / "backup.tar")
    counted = [each for each in reports if each.total]
    totals = {each.stage: each.total for each in counted}
    assert totals == {"moving": 2500, "checking": 600, "adding": 3, "copying": size}
    assert all(each.done < each.total and each.router == "router1" for each in counted)
    assert counted[0].done >= 1024


def test_progress_shows_on_a_terminal_and_nowhere_else(router, admin, session, tmp_path):
    session.producer("a").send_many([b"x"] * 1100)
    admin.create("b")
    script = f"move a b; move b a; backup {tmp_path}/backup.tar"
    printed, shown = on_a_terminal("admin", "--url", router.url, "-c", script)
    assert printed.startswith("moved  1100\nmoved  1100\n")
    assert "router1: moving 1,024 of 1,100 messages (93%)" in shown
    assert re.search(r"copying 0 of [\d,]+ bytes", shown)
    assert shown.endswith("\r\x1b[K")
    assert on_a_terminal("admin", "--url", router.url, "--json", "-c", script)[1] == ""
    assert admin_command(router, "-c", script).stderr == b""


def test_a_migration_shows_its_progress(router):
    with parleymq.Router() as source, parleymq.connect(source.url) as connection:
        connection.session().producer("q").send_many([b"x"] * 20)
        arguments = ["migrate", source.amqp_url, "--url", router.url, "--queue", "q", "--finish"]
        printed, shown = on_a_terminal(*arguments, "--settle", "0.6")
    assert printed.endswith("messages moved: 20\n")
    assert "20 of 20 messages (100%)" in shown
    assert shown.endswith("\r\x1b[K")
