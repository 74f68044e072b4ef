import socket
import sys
import threading
from pathlib import Path

import pytest

import parleymq
from parleymq.swiftlets.kernel.kernel import StartError
from parleymq.swiftlets.kernel.settings import ConfigError
from parleymq.swiftlets.routing.swiftlet import RoutingSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet
from parleymq.testing.networks import ask_routing
from testbed.dependencies import output_of
from testbed.processes import environment
from testbed.stacks import VERSIONS
from testbed.waiting import eventually


def test_it_leaves_nothing_behind():
    threads = set(threading.enumerate())
    with parleymq.Router() as router, parleymq.connect(router.url) as connection:
        connection.session().producer("orders").send("one")
        folder, port = Path(router.kernel.get(StoreSwiftlet).settings.data), router.port
        assert folder.is_dir()
    assert not folder.exists()
    socket.create_server(("127.0.0.1", port)).close()
    eventually(lambda: set(threading.enumerate()) <= threads)


def test_a_data_folder_outlasts_it(tmp_path):
    router = parleymq.Router(data=tmp_path)
    with router, parleymq.connect(router.url) as connection:
        producer = connection.session().producer("orders")
        producer.send("transient", persistent=False)
        producer.send("persistent")
    with router, parleymq.connect(router.url) as connection:
        assert connection.session().consumer("orders").receive(30).body == "persistent"


def test_it_reads_a_file_and_not_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("PARLEYMQ_NAME", "environment")
    (tmp_path / "router.toml").write_text("[router]\nname = 'file'")
    with parleymq.Router(tmp_path / "router.toml") as router:
        assert router.call(lambda kernel: kernel.settings.name) == "file"


@pytest.mark.parametrize("release", VERSIONS)
def test_a_release_serves_no_later_stack(release, router):
    with parleymq.Router(release=release) as old:
        with parleymq.connect(old.url) as connection:
            assert connection.version == release
        for later in VERSIONS[VERSIONS.index(release) + 1 :]:
            with pytest.raises(parleymq.VersionRefused) as raised:
                parleymq.connect(old.url, version=later)
            assert raised.value.served[-1] == release
        with parleymq.connect(router.url) as connection:
            assert connection.version == VERSIONS[-1]


def test_mistakes_are_raised_to_the_caller(router):
    with pytest.raises(ConfigError, match="unknown option 'prot'; did you mean 'port'"):
        parleymq.Router(prot=1).start()
    with pytest.raises(ConfigError, match="release 1 has no stack"):
        parleymq.Router(release=1).start()
    with pytest.raises(StartError, match="already in use"):
        parleymq.Router(port=router.port).start()
    with pytest.raises(StartError, match="already running"):
        router.start()


def test_a_router_that_is_not_running_says_so():
    router = parleymq.Router()
    with pytest.raises(StartError, match="has not been started"):
        parleymq.connect(router.url)
    router.start().stop()
    with pytest.raises(StartError, match="is not running"):
        router.call(lambda kernel: None)


def test_none_is_the_default_and_one_value_needs_no_list(router):
    with parleymq.Router(name="second", data=None, connect=router.url) as second:
        eventually(lambda: ask_routing(second, RoutingSwiftlet.reachable, "router1"))


FORKING = """
import os, sys, parleymq
router = parleymq.Router().start()
if os.fork() == 0:
    router.stop()
    sys.exit()
os.wait()
print(len(os.listdir(os.environ["TMPDIR"])))
"""


def test_only_the_process_that_started_it_stops_it_and_removes_its_store(tmp_path):
    variables = environment(TMPDIR=str(tmp_path))
    assert output_of([sys.executable, "-c", FORKING], 30, env=variables) == "1\n"
    assert not list(tmp_path.iterdir())


def test_every_name_that_completion_offers_is_there():
    assert "Outgoing" in dir(parleymq)
    assert all(hasattr(parleymq, name) for name in dir(parleymq))


def test_a_restart_keeps_the_ports_and_what_is_durable():
    with parleymq.Router() as router, parleymq.connect(router.url) as connection:
        addresses, session = router.kernel.addresses(), connection.session()
        session.send("orders", "lost", persistent=False)
        session.send("orders", "kept")
        with parleymq.connect(router.url, reconnect=False) as fragile:
            router.restart()
            eventually(lambda: not fragile.connected)
        router.restart()
        assert router.kernel.addresses() == addresses
        assert session.consumer("orders").receive(30).body == "kept"
    with pytest.raises(StartError, match="not running"):
        router.restart()
