"""The answers of `get` take little memory, however many are asked for at once."""

import base64
import http.client
import json
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from parleymq.swiftlets.web import large_replies
from testbed.processes import RouterProcess
from testbed.waiting import eventually
from testbed.web import TAKE, Http, http_url
from tests.support.shovels import depth, fill
from tests.support.small_budget import used

MIB = 2**20
GET = "/api/queues/%2F/q/get"


@pytest.mark.parametrize("end", [b"", b"\xff", "€".encode()[:2]])
def test_a_long_body_is_text_only_if_all_of_it_is(router, api, end):
    body = 'a€"\0😀'.encode() * 50_001 + end
    fill(router, "q", [body, b""])
    long, empty = api.ok("POST", GET, TAKE)
    expected = ("base64", base64.b64encode(body).decode()) if end else ("string", body.decode())
    assert (long["payload_encoding"], long["payload"]) == expected
    assert (empty["payload_encoding"], empty["payload"]) == ("string", "")


def test_many_requests_at_once_take_the_memory_of_two(tmp_path):
    with RouterProcess(tmp_path) as process, ThreadPoolExecutor(8) as pool:
        fill(process, "q", [bytes(MIB)] * 4)
        api, before = Http(http_url(process)), process.memory_bytes("VmHWM")
        request = TAKE | {"ackmode": "ack_requeue_true"}
        sizes = list(pool.map(lambda _: len(api.send("POST", GET, request).value), range(8)))
        assert max(sizes) > 24 * MIB
        assert process.memory_bytes("VmHWM") - before < 40 * MIB


def ask_without_reading(router):
    connection = http.client.HTTPConnection(urllib.parse.urlsplit(http_url(router)).netloc)
    login = "Basic " + base64.b64encode(b"guest:guest").decode()
    connection.request("POST", GET, json.dumps(TAKE | {"count": 1}), {"Authorization": login})
    return connection


@mock.patch.object(large_replies, "_STALL_SECONDS", 0.5)
def test_clients_that_do_not_read_give_way_and_one_that_left_takes_nothing(router, api):
    fill(router, "q", [bytes(8 * MIB), bytes(8 * MIB), b"next"])
    stalled = [ask_without_reading(router) for _ in range(2)]
    eventually(lambda: depth(router, "q") == 1 and used(router, "output") > 16 * MIB)
    ask_without_reading(router).close()
    assert [row["payload"] for row in api.ok("POST", GET, TAKE)] == ["next"]
    for connection in stalled:
        connection.close()
    eventually(lambda: used(router, "output") == 0)
