"""Link resumption as SwiftMQ's client does it, through a lost connection and a crash."""

import contextlib
import subprocess
from pathlib import Path

import pytest

import parleymq
from testbed.amqp10 import Peer
from testbed.proxy import DOWN, UP, Proxy
from testbed.waiting import eventually
from tests.support.java import JavaProgram


@pytest.fixture
def do():
    source = Path(__file__).with_name("Resuming.java")
    program = JavaProgram(source, "com.swiftmq:swiftmq-client:13.2.1")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(program.command, **pipes) as client:

        def do(*commands):
            """Returns the last answer."""
            for command in commands:
                print(command, file=client.stdin, flush=True)
                answer = client.stdout.readline().strip()
                assert answer, f"{command} failed"
            return answer

        yield do
        client.kill()


def stored(port):
    """The last letter of each waiting message."""
    peer = Peer(port)
    with contextlib.ExitStack() as stack:
        stack.callback(peer.drop)
        transfers = peer.drain(peer.receiver("q", 0, {"distribution_mode": "copy"}))
        return "".join(transfer["payload"][-1:].decode() for transfer in transfers)


def test_a_producer_resumes_and_each_message_is_stored_once(router_process, do):
    with Proxy(router_process.port) as proxy:
        do(f"connect {proxy.port}", "produce", "send a")
        eventually(lambda: do("unsettled") == "0" and stored(router_process.port) == "a")
        proxy.stall(DOWN)
        do("send b", "send c")
        eventually(lambda: stored(router_process.port) == "abc")
        with parleymq.connect(router_process.url) as connection:
            connection.session().send("other", "This is confirmed once b and c are on disk too.")
        proxy.stall(UP)
        do("send d")
        eventually(lambda: do("unsettled") == "3")
        router_process.crash_and_restart()
    do(f"connect {router_process.port}", "produce")
    # Until its credit has come, this client keeps only the last of its sends.
    eventually(lambda: do("unsettled") == "0")
    do("send e")
    eventually(lambda: do("unsettled") == "0" and stored(router_process.port).endswith("e"))
    assert stored(router_process.port) == "abcde"


def test_a_consumer_resumes_and_never_sees_again_what_it_accepted(router_process, do):
    with Proxy(router_process.port) as proxy:
        do(f"connect {proxy.port}", "produce", "send a", "send b", "send c")
        eventually(lambda: do("unsettled") == "0" and stored(router_process.port) == "abc")
        assert do("consume", "receive") == "a"
        proxy.stall(UP)
        assert do("accept", "receive") == "b"
        eventually(lambda: do("unsettled") != "0")
        router_process.crash_and_restart()
    assert do(f"connect {router_process.port}", "consume", "receive") == "b"
    assert do("accept", "receive") == "c"
