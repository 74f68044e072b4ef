"""What probes, metrics and `/instances` say of a group."""

import pytest

import parleymq
from parleymq.admin import Admin
from testbed.waiting import eventually
from testbed.web import Http, http_url


def metrics(member):
    lines = Http(member.http_url).ok("GET", "/metrics").splitlines()
    return dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))


def states(group):
    return {row["address"]: row["state"] for row in group.instances()}


@pytest.mark.parametrize("probe", ["live", "ready", "in-sync"])
def test_a_single_router_passes_each_probe_by_any_name(probe):
    with parleymq.Router() as router:
        stranger, name = Http(http_url(router), None), {"Host": "mq-0.mq.example:15672"}
        assert stranger("GET", f"/health/{probe}", headers=name).status == 200
        for path in ("/metrics", f"/health/{probe}/../../api/overview", "/health/other"):
            assert stranger("GET", path, headers=name).status == 403


def test_a_standby_is_in_sync_only_while_it_could_take_over(new_group):
    group = new_group(proxied=True).grow_to(2)
    active, (standby,) = group.active(), group.standbys()
    assert active.is_in_sync()
    for proxy in (active.from_peers, standby.to_etcd):
        eventually(standby.is_in_sync)
        assert metrics(standby)["parleymq_ha_active"] == "0"
        proxy.stall()
        eventually(lambda: metrics(standby)["parleymq_ha_in_sync"] == "0")
        assert Http(standby.http_url, None)("GET", "/health/in-sync").status == 503
        proxy.resume()
    eventually(lambda: metrics(standby)["parleymq_ha_in_sync"] == "1")
    assert Http(active.http_url, None)("GET", "/metrics").status == 401
    assert "{" not in Http(standby.http_url, None).ok("GET", "/metrics")


def test_a_dead_instance_is_listed_as_down_until_it_is_replaced_or_deleted(new_group):
    group = new_group().grow_to(3)
    dead, _ = group.standbys()
    address = f"127.0.0.1:{dead.port}"
    (id,) = (row["name"] for row in group.instances() if row["address"] == address)
    assert f'parleymq_ha_lag_bytes{{id="{id}"}}' in metrics(group.active())
    with Admin(group.url) as admin, pytest.raises(parleymq.ParleyError, match="stop it first"):
        admin.delete(f"/instances/{id}")
    dead.kill()
    eventually(lambda: states(group)[address] == "down")

    former = group.active()
    with Admin(former.url) as admin:
        admin.run("/ha", "switchover")
    eventually(lambda: group.active() is not former)
    group.wait_for_copies(2)
    figures = metrics(group.active())
    assert figures["parleymq_ha_active"] == figures["parleymq_ha_instances_down"] == "1"
    assert figures[f'parleymq_ha_instance_up{{id="{id}",address="{address}"}}'] == "0"

    dead.data = dead.folder / "new-disk"
    dead.start()
    group.wait_for_copies(3)
    assert [row["state"] for row in group.instances()] == ["up"] * 3
    dead.stop()
    eventually(lambda: states(group)[address] == "down")
    group.wait_for_copies(2)
    with Admin(group.url) as admin:
        (id,) = (row["name"] for row in admin.list("/instances") if row["state"] == "down")
        eventually(lambda: not admin.get(f"/instances/{id}")["in_sync"])
        admin.delete(f"/instances/{id}")
    assert address not in states(group)
