import datetime
import decimal
import json
import os
import pty
import shlex
import socket
import subprocess
import uuid

import pytest

import parleymq as api
from testbed.processes import COMMAND, environment, parleymq

BODIES = [
    b"\0\xff\n",
    "two\nlines \U0001f30d",
    None,
    2**100,
    float("inf"),
    {"$bytes": "only looks like bytes"},
    {1: [decimal.Decimal("1.10"), uuid.UUID(int=1)]},
    datetime.datetime(2027, 1, 2, 3, 4, 5, 6, datetime.UTC),
]
OPTIONS = {
    "properties": {"raw": b"\xfe", "$uuid": 1},
    "persistent": False,
    "priority": 0,
    "message_id": uuid.UUID(int=2),
    "reply_to": "answers",
    "timestamp": 1_800_000_000.125,
}


@pytest.fixture
def cli(router):
    return lambda *arguments, **options: parleymq(*arguments, "--url", router.url, **options)


def drain(session, queue):
    """The bodies that wait."""
    session.producer(queue).send("end")
    consumer = session.consumer(queue)
    return list(iter(lambda: consumer.receive(30).body, "end"))


def test_each_line_is_a_message_however_the_file_was_saved(cli, session):
    done = cli("send", "orders", stdin="\ufeffone\r\n\nzürich \u2028\x0c\nlast".encode())
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert drain(session, "orders") == ["one", "", "zürich \u2028\x0c", "last"]


@pytest.mark.parametrize("end", ["\r", "\r\n", "\n"])
def test_lines_may_end_in_any_of_the_three_ways(cli, session, end):
    assert cli("send", "orders", stdin=end.join(["one", "", "two", ""]).encode()).returncode == 0
    as_json = end.join(['{"body": 3}', '{"body": "a\\rb"}'])
    assert cli("send", "orders", "--json", stdin=as_json.encode()).returncode == 0
    assert drain(session, "orders") == ["one", "", "two", 3, "a\rb"]


def test_a_line_is_sent_while_the_pipe_stays_open(router, session):
    command = [*COMMAND, "send", "orders"]
    variables = environment(PARLEYMQ_URL=router.url)
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, env=variables) as sender:
        sender.stdin.write(b"now\n")
        assert session.consumer("orders").receive(30).body == "now"
    assert sender.returncode == 0


def test_receive_takes_exactly_its_count(cli, session):
    session.producer("orders").send_many(["text", b"\xff", {"é": [1]}, "left"])
    done = cli("receive", "orders", "--count", 3)
    assert done.stdout == b"text\n\xff\n" + '{"é": [1]}\n'.encode()
    left = session.consumer("orders").receive(30)
    assert (left.body, left.redelivered) == ("left", False)


def test_a_timeout_fails_only_short_of_a_count(cli):
    assert cli("receive", "orders", "--timeout", 0).returncode == 0
    done = cli("receive", "orders", "--timeout", 0, "--count", 2)
    assert (done.returncode, done.stderr) == (1, b"parleymq: timed out after 0 of 2 messages\n")


def test_a_timeout_must_be_a_number(cli):
    done = cli("receive", "orders", "--timeout", "nan")
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)
    assert b"'nan' is not a number of seconds" in done.stderr


def test_json_carries_whole_messages_without_loss(cli, session):
    session.producer("from").send_many(BODIES, ttl=1000, **OPTIONS)
    lines = cli("receive", "from", "--json", "--count", len(BODIES)).stdout
    assert json.loads(lines.splitlines()[0])["body"] == {"$bytes": "AP8K"}
    assert cli("send", "to", "--json", stdin=lines + b"\n").returncode == 0
    consumer = session.consumer("to")
    for body in BODIES:
        message = consumer.receive(30)
        assert repr(message.body) == repr(body)
        assert {name: getattr(message, name) for name in OPTIONS} == OPTIONS
        assert message.expires_at


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b"\xff", b"line 2 is not UTF-8 text"),
        (b"{'body': 1}", b"line 2 is not a message"),
        (b'{"body": 1, "prority": 2}', b"line 2 is not a message: unknown option 'prority'"),
        (b'{"body": {"$datetime": "2027-01-02"}}', b"line 2: a message cannot carry a datetime"),
    ],
    ids=range(4),
)
def test_a_bad_line_is_named_and_those_before_it_are_sent(cli, session, line, problem):
    done = cli("send", "orders", "--json", stdin=b'{"body": 1}\n%s\n{"body": 3}' % line)
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)
    assert problem in done.stderr
    assert drain(session, "orders") == [1]


def test_a_line_over_the_routers_limit_is_named():
    with api.Router(net_max_message_bytes=100) as router:
        done = parleymq("send", "orders", "--url", router.url, stdin=b"one\n" + b"x" * 200)
    assert b"line 2: a message of" in done.stderr


def test_what_cannot_be_written_is_not_acknowledged(router, session):
    session.producer("orders").send("kept")
    with open("/dev/full", "wb") as full:
        command = [*COMMAND, "receive", "orders", "--count", "1", "--url", router.url]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, env=environment())
    assert (done.returncode, done.stderr) == (1, b"parleymq: [Errno 28] No space left on device\n")
    assert drain(session, "orders") == ["kept"]


def test_a_body_cannot_act_on_a_terminal(router, session):
    session.producer("orders").send("\x1b[2Jone\ntwo")
    screen, terminal = pty.openpty()
    command = [*COMMAND, "receive", "orders", "--count", "1", "--url", router.url]
    subprocess.run(command, stdout=terminal, env=environment(), check=True)
    assert os.read(screen, 100) == b"\\x1b[2Jone\\ntwo\r\n"
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize("reader", ["head -n 3", "{ read a; read b; read c; }"])
def test_a_reader_that_stops_early_leaves_the_rest_in_the_queue(router, session, reader):
    session.producer("orders").send_many(map(str, range(500)))
    line = f"{shlex.join(COMMAND)} receive orders --url {router.url} | {reader}"
    done = subprocess.run(line, shell=True, env=environment(), capture_output=True, timeout=60)
    assert done.stderr == b""
    assert drain(session, "orders") == list(map(str, range(3, 500)))


def test_send_waits_for_a_router_that_is_still_starting():
    with socket.create_server(("127.0.0.1", 0)) as not_yet:
        port = not_yet.getsockname()[1]
        arguments = ["send", "orders@far", "one", "--wait=60", f"--url=smqp://127.0.0.1:{port}"]
        sender = subprocess.Popen([*COMMAND, *arguments], env=environment())
        not_yet.accept()[0].close()
    with (
        api.Router(port=port) as near,
        api.Router(name="far", connect=[near.url]) as far,
        api.connect(far.url) as connection,
    ):
        assert sender.wait(60) == 0
        assert connection.session().consumer("orders").receive(30).body == "one"


def test_send_takes_the_priorities_that_receive_can_print(cli, session):
    assert cli("send", "orders", "--json", '{"body": 1, "priority": 10}').returncode == 0
    assert session.consumer("orders").receive(30).priority == 9


@pytest.mark.parametrize("arguments", ["send orders <&-", "receive orders >&-"])
def test_a_closed_stream_is_named(router, arguments):
    line = f"{shlex.join(COMMAND)} {arguments} --url {router.url}"
    done = subprocess.run(line, shell=True, env=environment(), capture_output=True, timeout=60)
    assert (done.returncode, b" is closed" in done.stderr) == (2, True)
