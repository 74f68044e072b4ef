import functools
import json
import re
import signal

import pexpect
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import parleymq
from parleymq.admin import Admin, read_definitions
from parleymq.cli.admin.language import parse, quoted
from testbed import processes
from testbed.managing import MANAGEMENT_VERSIONS, admin_command, admin_json, names, url_of
from testbed.processes import COMMAND, environment

HOSTILE = "a\x1b]0;owned\x07\x9b2J\r\n\t\u202eb"
SAVED_AS = {
    "clean": lambda text: text.encode(),
    "notepad": lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


def test_swiftmq_commands_and_their_plain_aliases_agree(router, caplog):
    terse = admin_json(
        router,
        "ar; sr router1; wr router1; cc /queues; new a max-length 5; cc a; set max_length 7;"
        " lc --columns max_length; cc ..; delete a; lc",
    )
    plain = admin_json(
        router,
        "routers; use router1; wait router1; cd /; create /queues/a max_length=5; cd queues/a;"
        " set /queues/a --max-length 7; show . columns=max_length; cd /queues; rm a; ls /queues",
    )
    assert terse == plain
    assert len(terse) == 11
    assert {record.levelname for record in caplog.records} == {"INFO"}
    assert terse[0][0] | {"release": 0} == {
        "name": "router1",
        "release": 0,
        "mgmt": MANAGEMENT_VERSIONS[-1],
        "problem": None,
    }
    assert (terse[7], terse[10]) == ({"name": "a", "max_length": 7}, [])


def test_entities_bring_their_own_commands(router, session):
    session.producer("a").send_many(["one", b"\xff", "three"])
    *_, view, moved, why, purged, everywhere = admin_json(
        router,
        "new /queues/b; cc /queues; view a 2; move /queues/a b --count 1; why b; purge b;"
        " all lc /queues/a --columns ready",
    )
    assert [row["body"] for row in view] == ["one", {"$bytes": "/w=="}]
    assert (moved, why[0]["cause"], purged) == ({"moved": 1}, "no consumer", {"purged": 1})
    assert everywhere == [{"router": "router1", "name": "a", "ready": 2}]


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_files_read_alike_however_they_were_saved(router, tmp_path, save):
    definitions, script, password = (tmp_path / n for n in ("my definitions", "script", "secret"))
    definitions.write_bytes(
        save('// ours\n\n{"queues": [ /* two\nlines */\n{"name": "é // #1"} # one\n]}\n\n')
    )
    password.write_bytes(SAVED_AS["notepad"]("a secret\n"))
    script.write_bytes(
        save(
            f"# set-up\n\n  cc /queues  # here\n\tnew 'late orders'; new \"a;b\" ;\n\nnew x#y\n"
            f"import '{definitions}'\nnew /users/root tags=administrator password_file={password}"
        )
    )
    done = admin_command(router, script)
    assert done.returncode == 0, done.stderr
    with Admin(url_of(router, "root", "a secret")) as admin:
        assert names(admin.list("/queues")) == ["a;b", "late orders", "x#y", "é // #1"]


def test_a_syntax_error_in_definitions_names_its_line(tmp_path):
    (tmp_path / "file").write_text('/* one\ntwo */ {\n"queues": [,]}')
    with pytest.raises(parleymq.PreconditionFailed, match="line 3"):
        read_definitions(tmp_path / "file")


@pytest.mark.parametrize(
    ("line", "words", "made"),
    [
        ("delete /queues/none", "there is no", ["before"]),
        ("nwe x", "did you mean new?", ["before"]),
        ("new /queues/late orders", "in quotes", ["before"]),
        ("sr nowhere", "nowhere", ["before"]),
        ("purge /exchanges/x", "/queues or /subscriptions; give such a path", ["before"]),
        ("export /no/such/folder/file", "there is no folder", ["before"]),
        ("new '/queues/open", "not closed", []),
    ],
)
def test_a_script_stops_at_its_first_error(router, line, words, made):
    done = admin_command(router, stdin=f"new /queues/before\n\n{line}\nnew /queues/after".encode())
    assert done.returncode == 1
    (error,) = done.stderr.decode().splitlines()
    assert error.startswith("parleymq: <stdin>, line 3: ")
    assert words in error
    with Admin(router.url) as admin:
        assert names(admin.list("/queues")) == made


def test_json_reports_an_error_as_a_document(router):
    done = admin_command(router, "--json", "-c", "cc /queues; purge none; lc")
    first, second = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, first, second["code"]) == (1, {"ok": True}, "not-found")


def test_control_characters_cannot_act_on_the_terminal(router, session):
    session.producer(HOSTILE).send(HOSTILE, properties={HOSTILE: HOSTILE})
    path = quoted(f"/queues/{HOSTILE}")
    script = f"lc /queues; lc {path}; view {path}; why {path}; new {path}"
    for form in ([], ["--json"]):
        done = admin_command(router, "-c", script, *form)
        shown = (done.stdout + done.stderr).decode()
        assert shown.count("owned") >= 5
        assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", shown)
    assert names(json.loads(done.stdout.splitlines()[0])) == [HOSTILE]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(), min_size=1, max_size=3))
def test_any_name_can_be_written_as_a_word(texts):
    (statement,) = parse(" ".join(map(quoted, texts)))
    assert [(word.key, word.text) for word in statement.words] == [("", text) for text in texts]


def test_a_regular_expression_keeps_its_backslashes():
    (statement,) = parse(r"""read=^a\.\d+ write="^a\.\d+" configure='^a\.\d+'""" + " ")
    assert {word.text for word in statement.words} == {r"^a\.\d+"}


def test_the_shell_in_a_real_terminal(router, session, tmp_path):
    def open_shell():
        env = environment(TERM="xterm", XDG_STATE_HOME=str(tmp_path), PROMPT_TOOLKIT_NO_CPR="1")
        arguments = [*COMMAND[1:], "admin", "--url", router.url]
        # A test run in the background ignores SIGINT, and would pass that on.
        heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        shell = pexpect.spawn(
            COMMAND[0], arguments, env=env, encoding="utf-8", timeout=60, preexec_fn=heed
        )
        shell.delaybeforesend = None
        shell.expect_exact("router1>")
        return shell

    def enter(keys, *expected):
        shell.send(keys)
        for text in expected:
            shell.expect_exact(text)

    session.producer("late orders").send("x")
    session.producer(HOSTILE).send("x")
    with open_shell() as shell:
        enter("help\r", "available routers", "purge", "router1>")
        enter("cc /que\t", "ues")
        enter("\r", "router1/queues>")
        enter("lc\r", "unacknowledged", r"a\x1b]0;owned", "late orders", "router1/queues>")
        enter("nonsense\r", "error: ", "router1/queues>")
        enter("watch --columns ready --match late* --interval 0.05\r", "late orders      1")
        session.producer("late orders").send("x")
        shell.expect_exact("late orders      2")
        enter("\x03", "router1/queues>")
        enter("why la\t", 'te orders"')
        enter("\r", "no consumer", "router1/queues>")
        enter("set /users/none password=hunter2\r", "error: ", "router1/queues>")
        enter("help /queues; cc /vhosts\r", "max_length", "router1/vhosts>")
        enter("\x04")
        shell.expect(pexpect.EOF)
    assert shell.exitstatus == 0
    assert "hunter2" not in (tmp_path / "parleymq" / "admin-history").read_text()
    with open_shell() as shell:
        enter("\x1b[A", "cc /vhosts")
        enter("\r", "router1/vhosts>")
        enter("exit\r")
        shell.expect(pexpect.EOF)


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("new /queues/q max_length=1 max_length=2", "max_length is given twice"),
        ("""new /queues/q max_length=1 arguments='{"x-max-length": 2}'""", "x-max-length"),
        ("new /users/u password=a password_file=b", "not both"),
        ("lc /router --match x", "match is for a collection"),
        ("versions --unused --check 400", "not both"),
    ],
)
def test_a_value_that_would_be_dropped_is_refused(router, command, problem):
    done = processes.parleymq("admin", "--url", router.url, "-c", command)
    assert done.returncode == 1
    (line,) = done.stderr.decode().splitlines()
    assert problem in line


def test_each_of_several_commands_options_is_run(router):
    processes.parleymq("admin", "--url", router.url, "-c", "new /queues/a", "-c", "new /queues/b")
    with Admin(router.url) as admin:
        assert [row["name"] for row in admin.list("/queues")] == ["a", "b"]
