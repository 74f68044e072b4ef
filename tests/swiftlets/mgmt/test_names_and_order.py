"""Names and paths are interchangeable, and listings are sorted and limited."""

import pytest

import parleymq
from testbed.managing import admin_command, admin_json, names


def depths(admin):
    return {row["name"]: row["ready"] for row in admin.list("queues")}


@pytest.mark.parametrize("spelt", ["{}", "/queues/{}"])
def test_the_api_takes_either(admin, session, spelt):
    a, b = spelt.format("a"), spelt.format("b")
    session.producer("a").send_many(["one", "two", "three"])
    assert admin.create(b) == "b"
    admin.set(b, max_length=5)
    assert (admin.move(a, b, 1), admin.run(a, "move", to=b, count=1)) == (1, {"moved": 1})
    assert [row["body"] for row in admin.view(b)] == ["one", "two"]
    assert (admin.why(b)[0].cause, admin.get(b)["max_length"]) == ("no consumer", 5)
    assert (admin.requeue(a), admin.purge(a), names(next(admin.watch(a)).rows)) == (0, 1, ["a"])
    admin.delete(a)
    assert depths(admin) == {"b": 2}


def test_the_tool_takes_either(router, admin, session):
    session.producer("a").send_many(range(6))
    results = admin_json(
        router,
        "sr /routers/router1; vhost /vhosts//; new b; set b max_length=9;"
        " move /queues/a /queues/b 1; move a --to /queues/b --count 1;"
        " cc a; move /queues/b --count 1;"
        " move /queues/b --count 1 a; why b; cc /; lc b --columns ready,max_length;"
        " route amq.topic key; bindings amq.topic; lc amq.topic --columns type; purge queues/b;"
        " purge a; delete b",
    )
    assert results[9][0]["cause"] == "no consumer"
    assert results[11:] == [
        {"name": "b", "ready": 2, "max_length": 9},
        {"count": 0, "queues": []},
        [],
        {"name": "amq.topic", "type": "topic"},
        {"purged": 2},
        {"purged": 4},
        {"ok": True},
    ]
    assert depths(admin) == {"a": 0}


def test_help_takes_either(router):
    _, by_path, *by_name = admin_json(router, "new a; help /queues; help queues; help a")
    assert by_name == [by_path, by_path]
    assert b"no command or entity 'b'" in admin_command(router, "-c", "help b").stderr


def test_a_queue_whose_name_looks_like_a_path_comes_first(admin, session):
    for queue in ("a", "/queues/a", "users"):
        session.producer(queue).send("x")
    assert admin.move("users", "/queues/a") == 1
    assert admin.purge("/queues/a") == 2
    assert depths(admin) == {"a": 1, "/queues/a": 0, "users": 0}


def test_a_bare_name_never_changes_another_kind_of_entity(router, admin):
    admin.create("/exchanges/orders")
    with pytest.raises(parleymq.PreconditionFailed, match="for '/exchanges/orders', give that"):
        admin.delete("orders")
    admin.create("orders")
    with pytest.raises(parleymq.PreconditionFailed, match="is not in /queues"):
        admin.move("orders", "/exchanges/orders")
    assert b"give such a path" in admin_command(router, "-c", "cc /exchanges; purge orders").stderr
    admin.delete("orders")
    assert (depths(admin), admin.get("orders")["type"]) == ({}, "direct")
    with pytest.raises(parleymq.NotFound, match=r"nothing is named 'queus'.*did you mean /queues"):
        admin.list("queus")
    with pytest.raises(parleymq.NotFound, match="there is no '/queues/none'"):
        admin.run("none", "purge")


def test_listings_are_sorted_and_limited(router, admin, session):
    for name, count, most in (("a", 2, None), ("b", 10, 20), ("c", 2, 100), ("d", 1, None)):
        admin.create(name, max_length=most)
        session.producer(name).send_many(range(count))
    fullest, by_two, unlisted, watched = admin_json(
        router,
        "lc /queues --sort -ready --limit 3; lc queues --sort ready,-name --columns durable;"
        " lc queues --sort -max_length; watch queues --sort -ready --limit 1 --count 1",
    )
    assert (names(fullest), names(by_two), names(watched)) == ([*"bac"], [*"dcab"], ["b"])
    assert by_two[0] == {"name": "d", "durable": True, "ready": 1}
    assert (names(unlisted), unlisted[0]["ready"]) == ([*"cbad"], 2)
    assert names(admin.list("/queues", sort="max_length")) == [*"bcad"]
    assert len(admin.list("/settings", sort="value", limit=4)) == 4
    with pytest.raises(parleymq.NotFound, match="shows no 'redy'; it shows ready"):
        admin.list("/queues", sort="redy")
    with pytest.raises(parleymq.PreconditionFailed, match="at least 0"):
        admin.list("/queues", limit=-1)
