"""`move` reaches a queue of another router, and loses nothing on the way."""

import json

import pytest

import parleymq
from parleymq.admin import Admin
from testbed.managing import admin_json, names, url_of
from testbed.waiting import eventually
from tests.support.networks import Network, take


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path) as routers:
        routers.chain(hub=750, edge=750)
        routers.admin = routers.enter_context(Admin(routers.routers["hub"].url, timeout=30))
        routers.edge = routers.admin.router("edge")
        yield routers


def stop_edge(network):
    network.routers["edge"].stop()
    network.linked("hub", "edge", False)


def test_messages_wait_through_an_outage_and_a_restart_and_arrive_in_order(network):
    network.edge.create("orders")
    network.session("hub").producer("a").send_many(range(30))
    (moved,) = admin_json(network.routers["hub"], "move a /queues/orders@edge 10")
    assert moved == {"moved": 10}
    stop_edge(network)
    assert network.admin.move("a", "orders@edge") == 20
    network.start("hub")
    network.start("edge", "hub")
    assert take(network.session("edge").consumer("orders"), 30) == list(range(30))
    assert network.admin.get("a")["ready"] == 0


def test_nothing_is_moved_to_a_queue_that_could_not_keep_it(network):
    network.session("hub").producer("a").send_many([b"x" * 10] * 3)
    for name, rules, words in (
        ("short", {"max_length": 2}, "has room for 2 messages"),
        ("small", {"max_bytes": 25}, "has room for 25 bytes"),
        ("passing", {"durable": False}, "is not durable"),
        ("hasty", {"message_ttl_ms": 5}, "keeps a message for 5 ms"),
    ):
        network.edge.create(name, **rules)
        with pytest.raises(parleymq.QueueFull, match=f"nothing was moved: .* edge {words}"):
            network.admin.move("a", f"{name}@edge")
    for to, words in (("none@edge", "on router edge, there is no"), ("a@rome", "no router 'rome'")):
        with pytest.raises(parleymq.NotFound, match=words):
            network.admin.move("a", to)
    with pytest.raises(parleymq.PreconditionFailed, match="already in"):
        network.admin.move("a", "a@hub")
    assert network.admin.get("a")["ready"] == 3
    assert network.admin.move("a", "short@edge", 2) == 2


def test_what_is_moved_between_queues_that_are_not_durable_arrives(network):
    for router in (network.admin, network.edge):
        router.create("passing", durable=False)
    network.session("hub").send("passing", "persistent")
    assert network.admin.move("passing", "passing@edge") == 1
    assert take(network.session("edge").consumer("passing"), 1) == ["persistent"]


def test_a_stored_message_is_a_dead_letter_if_the_far_queue_is_not_durable(network):
    network.session("hub").send("a", "stored")
    network.edge.create("passing", durable=False)
    network.admin.login("edge", "nobody", "wrong")
    with pytest.warns(UserWarning, match="cannot see"):
        network.admin.move("a", "passing@edge")
    assert take(network.session("edge").consumer("dead-letters"), 1) == ["stored"]


def test_the_far_router_drops_nothing_for_a_limit_or_as_a_duplicate(network):
    network.edge.create("orders", max_length=2, overflow="drop-head", deduplication=True)
    network.session("edge").send("orders", "there", message_id="0")
    for number in range(3):
        network.session("hub").send("a", number, message_id=str(number))
    stop_edge(network)
    assert network.admin.move("a", "orders@edge") == 3
    network.start("edge", "hub")
    session = network.session("edge")
    assert take(session.consumer("dead-letters"), 2) == [1, 2]
    assert take(session.consumer("orders"), 2) == ["there", 0]


def test_a_local_queue_of_that_name_comes_first(network):
    network.admin.create("celery@edge")
    network.session("hub").send("a", "x")
    assert network.admin.move("a", "celery@edge") == 1
    assert network.admin.get("celery@edge")["ready"] == 1


@pytest.mark.parametrize("lacking", ["write", "configure"])
def test_it_needs_the_rights_to_the_other_queues_name(network, lacking):
    network.session("hub").send("a", "x")
    stop_edge(network)
    network.admin.create("/users/guest", password="guest", tags=["administrator"])
    network.admin.create("/users/ann", password="pw", tags=["management"])
    rights = dict.fromkeys(("read", "write", "configure"), ".*") | {lacking: "^a$"}
    network.admin.create("/permissions/ann", **rights)
    with (
        Admin(url_of(network.routers["hub"], "ann", "pw")) as ann,
        pytest.raises(parleymq.AccessRefused, match=f"{lacking} access to queue 'orders'"),
    ):
        ann.move("a", "orders@edge")


def test_a_queue_that_the_user_cannot_see_is_a_warning(network):
    network.session("hub").send("a", "x")
    network.admin.login("edge", "nobody", "wrong")
    with pytest.warns(UserWarning, match="cannot see whether 'orders@edge' has room"):
        network.admin.move("a", "orders@edge")
    assert take(network.session("edge").consumer("orders"), 1) == ["x"]


def test_all_export_and_backup_write_a_file_for_each_router(network, tmp_path):
    (folder := tmp_path / "out").mkdir()
    network.edge.create("on-edge")
    eventually(lambda: len(network.admin.router_names()) == 2)
    script = f"all export {folder}/defs.json; all backup {folder}/b; export {folder}/one.json"
    exported, backed_up, _ = admin_json(network.routers["hub"], script)
    assert exported == [{"router": r, "file": f"{folder}/defs.{r}.json"} for r in ("edge", "hub")]
    written = [row["file"] for row in exported + backed_up] + [f"{folder}/one.json"]
    assert sorted(written) == sorted(map(str, folder.iterdir()))
    queues = [names(json.loads((folder / row["file"]).read_text())["queues"]) for row in exported]
    assert queues == [["on-edge"], []]
