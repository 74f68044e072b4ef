import os

import pytest

from testbed.processes import RouterProcess, parleymq
from testbed.stacks import VERSIONS
from tests.support.raw_client import RawClient

PLUGIN = """
import attrs
from parleymq.negotiation import hookimpl
from parleymq.stacks.smqp import v{newest} as newest

@hookimpl
def parleymq_stacks():
    return [attrs.evolve(newest.parleymq_stacks()[0], version=9000)]
"""


def refusal(data, *arguments, port=0):
    done = parleymq(
        "serve", "--data", data, "--port", port, *arguments, env={"PARLEYMQ_HTTP_PORT": "0"}
    )
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (1, b"", 1), done.stderr
    return done.stderr.decode()


def test_a_message_from_the_oldest_stack_survives_a_kill_and_reaches_the_newest(router_process):
    url = {"PARLEYMQ_URL": router_process.url}
    pin = f"-Dswiftmq.smqp.version={VERSIONS[0]}"
    assert parleymq(pin, "send", "orders", "hello", env=url).returncode == 0
    router_process.crash_and_restart()
    assert parleymq("receive", "orders", "--count", 1, env=url).stdout == b"hello\n"


def test_sigterm_stops_it_cleanly_and_tells_its_clients(router_process):
    with RawClient(router_process.port) as client:
        client.log_in()
        router_process.process.terminate()
        assert client.expect("closed").fields["reason"] == "the router is stopping"
    assert router_process.process.wait(60) == 0
    assert router_process.log().endswith("stopped\n")


def test_a_taken_port_and_a_locked_or_damaged_folder_get_one_line(router_process, tmp_path):
    router = router_process
    assert "already in use; choose another with --port" in refusal(tmp_path, port=router.port)
    assert f"{router.data} is locked by another router" in refusal(router.data)
    parleymq("send", "orders", "payload", "--url", router.url)
    router.stop()
    (segment,) = router.data.glob("*.segment")
    segment.write_bytes(segment.read_bytes().replace(b"payload", b"pAyload"))
    assert f"{segment} is damaged at offset" in refusal(router.data)
    assert f"cannot use the data folder {segment}" in refusal(segment)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("[net]\nprot = 1", "did you mean 'net.port'?"),
        ("[router]\nplugins = ['no_such']", "plugin 'no_such' is refused"),
    ],
)
def test_a_mistake_in_the_file_gets_one_line_and_makes_no_folder(tmp_path, text, problem):
    (tmp_path / "router.toml").write_text(text)
    assert problem in refusal(tmp_path / "data", "--config", tmp_path / "router.toml")
    assert not (tmp_path / "data").exists()


def test_one_command_makes_a_router_with_an_administrator(tmp_path):
    (tmp_path / "secret").write_text("s3cret\n")
    variables = {"PARLEYMQ_ADMIN_PASSWORD": "s3cret", "PARLEYMQ_RELEASE": str(VERSIONS[1])}
    with RouterProcess(tmp_path, "--bind", "127.0.0.2", "--name", "east", env=variables) as router:
        assert router.ready_line.startswith(f"east ready on smqp://127.0.0.2:{router.port}")
        url = f"smqp://admin@127.0.0.2:{router.port}"
        done = parleymq("hello", "--url", url, "--password-file", tmp_path / "secret")
    assert done.stdout == b"smqp %d\n" % VERSIONS[1]


def test_a_plugin_adds_a_version_to_both_ends(tmp_path):
    (tmp_path / "later.py").write_text(PLUGIN.format(newest=VERSIONS[-1]))
    path = {"PYTHONPATH": os.fspath(tmp_path)}
    with RouterProcess(tmp_path, "--plugin", "later", env=path) as router:
        done = parleymq("hello", "--url", router.url, "--plugin", "later", env=path)
    assert done.stdout == b"smqp 9000\n"
