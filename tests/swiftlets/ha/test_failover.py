"""A failover that does not wait for the lease, with real processes."""

import asyncio

import pytest
import trustme

import parleymq
import parleymq.aio
from parleymq.admin import Admin
from testbed.ha_group import http_status
from testbed.ports import free_ports
from testbed.processes import RouterProcess
from testbed.waiting import eventually
from tests.support.ha_load import Load, contents


def test_an_active_that_only_seems_dead_confirms_nothing_once_it_is_replaced(new_group):
    group = new_group("--ha-lease-seconds", 20, proxied=True).grow_to(3)
    with Load(group) as load:
        former = group.active()
        load.wait_for_progress()
        former.to_etcd.stall()
        former.from_peers.refusing = True
        former.from_peers.cut()
        load.wait_for_confirm_from_another(former)
        load.wait_for_confirm_from_another(former)
        assert not former.is_active()
        eventually(lambda: http_status(f"{former.http_url}/health/live") == 200)
        former.to_etcd.resume()
        load.wait_for_progress()
        assert load.violations() == []


@pytest.mark.parametrize("new_group", ["etcd", "kubernetes"], indirect=True)
def test_a_killed_active_is_replaced_without_waiting_for_its_lease(new_group):
    group = new_group("--ha-lease-seconds", 20).grow_to(3)
    with parleymq.connect(group.url) as connection:
        producer, sent = connection.session().producer("orders"), []
        for attempt in range(3):
            former = group.active()
            (id,) = (row["name"] for row in group.instances() if row["role"] == "active")
            eventually(lambda: all(member.is_in_sync() for member in group.members))
            former.kill()
            producer.send(attempt)
            sent.append(attempt)
            # On a busy machine a standby may be late, and hold no short lease just then.
            if f"in place of {id}" in group.active().log():
                break
            former.start()
            group.wait_for_copies(3)
        else:
            pytest.fail("each failover waited for the lease")
    assert contents(group.url, "orders") == sent


@pytest.mark.parametrize("scheme", ["smqp", "smqps"])
def test_clients_say_that_they_reached_only_standbys(tmp_path, scheme):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "id")
    no_etcd, dead = free_ports(2)
    options = ("--ha-group", "g", "--etcd", f"127.0.0.1:{no_etcd}")
    with RouterProcess(tmp_path, *options, "--net-tls-certificate", tmp_path / "id") as standby:
        query = f"?ca_file={tmp_path / 'ca.pem'}" if scheme == "smqps" else ""
        clients = (parleymq.connect, Admin, lambda *a, **k: asyncio.run(_connect(*a, **k)))
        for hosts, words in (
            (f"127.0.0.1:{dead},127.0.0.1:{standby.port}", "reached only standbys"),
            (f"127.0.0.1:{standby.port}", "without answering, as a standby does"),
        ):
            for connect in clients * 2:
                with pytest.raises(parleymq.ConnectionLost, match=words):
                    connect(f"{scheme}://{hosts}{query}", timeout=0.5)


async def _connect(url, **options):
    await parleymq.aio.connect(url, **options)
