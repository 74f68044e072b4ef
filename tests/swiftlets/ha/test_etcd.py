"""What the group relies on, against a real etcd."""

import base64
import contextlib
import functools
import time

import pytest
import trustme

import parleymq
from parleymq.swiftlets.ha.etcd import Etcd
from parleymq.swiftlets.ha.group import GroupRecord, Presence, Unreachable
from parleymq.swiftlets.ha.settings import HaSettings
from parleymq.swiftlets.ha.short_lease import DURATION_MS
from testbed.ha_group import EtcdServer, Group
from testbed.ports import free_ports
from testbed.waiting import eventually
from tests.support.reloading import idle_reloader

RECORD = GroupRecord(id="g", secret="s", epoch=1, members=("a",))


def connect(url, group="g", **settings):
    return contextlib.closing(Etcd(HaSettings(group=group, etcd=url, **settings), idle_reloader()))


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def patiently(call):
    """A busy machine's etcd can miss the one second that it gets."""

    def attempt():
        with contextlib.suppress(Unreachable):
            return [call()]

    return eventually(attempt)[0]


def test_a_lease_that_has_ended_is_neither_renewed_nor_an_error_to_revoke(etcd):
    with connect(etcd.url) as client:
        lease = patiently(lambda: client.grant(60))
        assert patiently(lambda: client.renew(lease)) == 60
        for _ in range(2):
            patiently(lambda: client.revoke(lease))
        assert patiently(lambda: client.renew(lease)) == 0


def test_a_change_needs_the_revision_and_the_actives_lease(etcd):
    with connect(f"127.0.0.1:{free_ports(1)[0]}, {etcd.url}", "fenced") as client:
        mine, other = (patiently(lambda: client.grant(60)) for _ in range(2))
        patiently(lambda: client.campaign(0, RECORD, "a", mine))
        revision = patiently(client.read).revision
        patiently(lambda: client.campaign(revision, RECORD, "b", other))
        assert not patiently(lambda: client.amend(revision, RECORD, other))
        assert not patiently(lambda: client.amend(revision - 1, RECORD, mine))
        view = patiently(client.read)
        assert (view.active, view.active_lease, view.revision) == ("a", mine, revision)


def test_keys_that_were_copied_without_their_leases_hold_nothing_up(etcd):
    for name in ("active", "instances/gone", "a note"):
        etcd.post("kv/put", key=encoded(f"/parleymq/copied/{name}"), value=encoded("not JSON"))
    with connect(etcd.url, "copied") as client:
        assert not patiently(client.read).presences
        lease = patiently(lambda: client.grant(60))
        patiently(lambda: client.campaign(0, RECORD, "a", lease))
        assert patiently(client.read).active == "a"


def test_a_user_logs_in_over_tls_and_again_when_etcd_has_restarted(tmp_path):
    authority, (port,) = trustme.CA(), free_ports(1)
    ca, identity, password = (str(tmp_path / name) for name in ("ca", "identity", "password"))
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(identity)
    (tmp_path / "password").touch(0o600)
    (tmp_path / "password").write_text("sésame\n")
    url = f"https://127.0.0.1:{port}"
    server = EtcdServer(tmp_path, cert_file=identity, key_file=identity, trusted_ca_file=ca)
    server.options |= {"listen-client-urls": f"{server.url},{url}", "bcrypt-cost": 4}
    tls = {"etcd_ca": ca, "etcd_certificate": identity}
    with server:
        server.post("auth/user/add", name="root", password="sésame")
        server.post("auth/role/add", name="root")
        server.post("auth/user/grant", user="root", role="root")
        server.post("auth/enable")
        with connect(url, **tls) as stranger, pytest.raises(Unreachable):
            stranger.read()
        with connect(url, **tls, etcd_user="root", etcd_password_file=password) as client:
            lease = patiently(lambda: client.grant(60))
            presence = Presence(address="here", release=1)
            patiently(lambda: client.announce("a", presence, lease))
            server.kill()
            server.start()
            assert patiently(client.read).presences == {"a": presence}


def test_a_login_waits_until_etcd_has_accounts(tmp_path, caplog):
    (tmp_path / "password").touch(0o600)
    (tmp_path / "password").write_text("secret")
    login = {"etcd_user": "root", "etcd_password_file": str(tmp_path / "password")}
    with EtcdServer(tmp_path, bcrypt_cost=4) as server, connect(server.url, **login) as client:
        lease = patiently(lambda: client.grant(60))
        patiently(lambda: client.campaign(0, RECORD, "a", lease))
        assert caplog.text.count("etcd has no accounts") == 1
        server.post("auth/user/add", name="root", password="secret")
        server.post("auth/role/add", name="root")
        server.post("auth/user/grant", user="root", role="root")
        server.post("auth/enable")
        assert patiently(client.read).active == "a"


def test_an_active_is_replaced_only_under_the_lease_that_was_named(etcd):
    with connect(etcd.url, "replaced") as client:
        old, new = (patiently(lambda: client.grant(60)) for _ in range(2))
        patiently(lambda: client.campaign(0, RECORD, "a", old))
        revision = patiently(client.read).revision
        for stale in ((revision - 1, RECORD, "b", new, old), (revision, RECORD, "b", new, new)):
            patiently(functools.partial(client.campaign, *stale))
        assert patiently(client.read).active == "a"
        patiently(lambda: client.campaign(revision, RECORD, "b", new, old))
        view = patiently(client.read)
        assert view.active == "b"
        assert not patiently(lambda: client.amend(view.revision, RECORD, old))


def test_the_active_goes_on_while_etcd_is_out_of_space(tmp_path):
    with EtcdServer(tmp_path / "etcd") as etcd, Group(tmp_path, etcd) as group:
        active = group.grow_to(2).active()
        _run_out_of_space(etcd)
        with parleymq.connect(active.url, reconnect=False) as connection:
            session = connection.session()
            eventually(lambda: session.send("orders", "one") or "space exceeded" in active.log())
            past_the_lease = time.monotonic() + 3.5
            while time.monotonic() < past_the_lease:
                session.send("orders", "more")
                time.sleep(0.1)


def test_clients_are_served_when_a_standby_dies_while_etcd_is_out_of_space(tmp_path):
    with EtcdServer(tmp_path / "etcd") as etcd, Group(tmp_path, etcd) as group:
        active = group.grow_to(3).active()
        with parleymq.connect(active.url) as connection:
            for number in range(50):
                connection.session().send("orders", number)
            eventually(lambda: all(member.is_in_sync() for member in group.members))
        _run_out_of_space(etcd)
        group.standbys()[0].kill()
        eventually(lambda: "space exceeded" in active.log())
        time.sleep(DURATION_MS / 1000)
        with parleymq.connect(active.url, timeout=20) as connection:
            consumer = connection.session().consumer("orders")
            assert [consumer.receive(20).body for _ in range(50)] == list(range(50))
        eventually(active.is_active)


def _run_out_of_space(etcd):
    member = etcd.post("maintenance/status")["header"]["member_id"]
    etcd.post("maintenance/alarm", action="ACTIVATE", alarm="NOSPACE", memberID=member)


@pytest.mark.parametrize(("name", "problem"), [("etcd_ca", "https://"), ("etcd_key", "needs")])
def test_a_tls_file_that_would_not_be_used_is_refused(tmp_path, name, problem):
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
    with pytest.raises(ValueError, match=problem):
        Etcd(
            HaSettings(group="g", etcd="127.0.0.1:1", **{name: str(tmp_path / "ca.pem")}),
            idle_reloader(),
        )
