from concurrent.futures import ThreadPoolExecutor

import pytest

import parleymq
from parleymq.admin import Admin, UnsavedWarning
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.smqpha.engine.state import state_end
from parleymq.swiftlets.ha import shared_state
from parleymq.swiftlets.kernel.kernel import StartError
from parleymq.swiftlets.store.layout import FORMAT
from testbed.ports import free_ports
from testbed.waiting import eventually
from tests.support.ha_world import World
from tests.support.memory_disk import MemoryDisk


def test_an_instance_with_another_router_name_is_refused(new_group):
    stranger = new_group("--name", "shop").grow_to(1).add("--name", "shpo")
    assert stranger.start().process.wait(60) == 1
    assert "give --name shop" in stranger.log()


SHOVEL = {"name": "s", "source_queue": "a", "destination_queue": "b"}
POLICY = {"name": "p", "pattern": ".", "definition": {"max-lenght": 1}}


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"auth": {"admin_password_file": "/no/such/file"}}, "cannot read /no/such/file"),
        ({"auth": {"users": [{"name": "a", "permissions": {"/": {"read": "*"}}}]}}, "permission"),
        ({"queues": {"policies": [POLICY]}}, "max-lenght"),
        ({"routing": {"connect": ["amqp://127.0.0.1:1"]}}, "must begin with smqp"),
        ({"routing": {"connect": ["smqps://127.0.0.1:1?ca_file=/no/such/file"]}}, "/no/such/file"),
        ({"routing": {"static_routes": [{"router": "a b"}]}}, "static route"),
        ({"shovel": {"shovels": [SHOVEL | {"destination_exchange": "x"}]}}, "exactly one"),
        ({"backup": {"folder": "data/backups"}}, "outside the data folder"),
    ],
)
def test_a_wrong_setting_stops_an_instance_before_it_stands_by(
    config, problem, tmp_path, monkeypatch
):
    """Otherwise a rolling update would reach every instance, and leave none that can serve."""
    monkeypatch.chdir(tmp_path)
    # No election can take place, so the instance could only stand by.
    ha = {"group": "shop", "etcd": f"http://127.0.0.1:{free_ports(1)[0]}"}
    with (
        pytest.raises(StartError, match=problem),
        parleymq.Router(config | {"ha": ha}, data="data"),
    ):
        pass


def test_a_sender_to_a_new_queue_is_told_that_copies_are_missing(new_group, caplog):
    group = new_group().grow_to(1)
    with parleymq.connect(group.active().url) as connection, ThreadPoolExecutor() as pool:
        sending = pool.submit(connection.session().send, "new", "held")
        try:
            eventually(lambda: "the router blocks publishers" in caplog.text)
            assert not sending.done()
        finally:
            group.grow_to(2)
        sending.result(30)


def test_an_administrator_is_told_that_copies_are_missing(new_group):
    url = new_group().grow_to(1).active().url
    with Admin(url) as admin, pytest.warns(UnsavedWarning, match="too few copies"):
        admin.create("/queues/early")


def test_a_closing_consumer_is_told_that_copies_are_missing(new_group, caplog):
    group = new_group().grow_to(2)
    with parleymq.connect(group.url) as connection, ThreadPoolExecutor() as pool:
        session, (standby,) = connection.session(), group.standbys()
        session.send("orders", "one")
        consumer = session.consumer("orders")
        message = consumer.receive(30)
        standby.kill()
        group.wait_for_copies(1)
        message.ack()
        closing = pool.submit(consumer.close)
        try:
            eventually(lambda: "stored all acknowledgements: only 1 of the 2" in caplog.text)
        finally:
            standby.start()
        closing.result(60)


def test_a_first_connection_waits_out_an_election(new_group):
    group = new_group().grow_to(2)
    group.active().kill()
    with parleymq.connect(group.url, timeout=60) as connection:
        assert connection.connected


def test_a_store_format_that_a_standby_cannot_read_is_refused():
    world = World(0, min_copies=2, etcd_failure_rate=0)
    assert world.run(10_000, world.is_whole)
    in_sync = next(node for node in world.nodes.values() if node.storage).instance.active.in_sync
    for sender in in_sync.senders.values():
        state_end(sender.link).theirs |= shared_state.standby_state(MemoryDisk())
    shared_state.check_format(in_sync, FORMAT)
    with pytest.raises(PreconditionFailed, match=f"not known to read format {FORMAT + 1}"):
        shared_state.check_format(in_sync, FORMAT + 1)
