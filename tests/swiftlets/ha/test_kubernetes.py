"""The election against a real Kubernetes API server, with the chart's Role and nothing more."""

import contextlib
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import attrs
import pytest
import trustme

import parleymq
from parleymq.swiftlets.ha.group import GroupRecord, GroupView, Presence, Unreachable
from parleymq.swiftlets.ha.kubernetes.api import ApiServer
from parleymq.swiftlets.ha.kubernetes.election import KubernetesElection
from parleymq.swiftlets.ha.kubernetes.lease_object import LeaseObject
from parleymq.swiftlets.ha.settings import HaSettings
from parleymq.swiftlets.kernel.kernel import StartError
from testbed.ha_group import Group
from testbed.waiting import eventually
from tests.support.ha_load import Load
from tests.support.reloading import idle_reloader

pytestmark = pytest.mark.timeout(300)

RECORD = GroupRecord(id="g", secret="s", epoch=1, members=("a",))
PRESENCE = Presence(address="a:1", release=750)
LEASE = "/apis/coordination.k8s.io/v1/namespaces/election/leases/parleymq-election"


class Instances(contextlib.ExitStack):
    """Makes clients of one group's election, on a clock that the test moves."""

    def __init__(self, kubernetes):
        super().__init__()
        self.kubernetes, self.now_ms = kubernetes, 0
        self.reloader = idle_reloader()

    def add(self, **options):
        return KubernetesElection(self.lease_object(**options), lambda: self.now_ms)

    def lease_object(self, group="parleymq", account=None):
        account = account or self.kubernetes.account_for("election")
        # The lease's length sets the time that a request may take, and the machine may be busy.
        settings = HaSettings(
            kubernetes_url=self.kubernetes.url, kubernetes_account=str(account), lease_seconds=90
        )
        api = self.enter_context(contextlib.closing(ApiServer(settings, self.reloader)))
        return LeaseObject(api, group)

    def read(self, election, after_ms=100):
        self.now_ms += after_ms
        return election.read()

    def elect(self, seconds=4):
        election = self.add()
        lease = election.grant(seconds)
        election.announce("a", PRESENCE, lease)
        election.campaign(0, RECORD, "a", lease)
        return election, lease


@pytest.fixture
def instances(kubernetes):
    with Instances(kubernetes) as made:
        yield made
    kubernetes.send("DELETE", LEASE)


def test_a_change_needs_the_revision_and_the_actives_lease(instances):
    (active, mine), standby = instances.elect(), instances.add()
    other = standby.grant(4)
    standby.campaign(1, RECORD, "b", other)
    assert not standby.amend(1, RECORD, other)
    assert not active.amend(0, RECORD, mine)
    amended = attrs.evolve(RECORD, members=("a", "b"))
    assert active.amend(1, amended, mine)
    assert instances.read(standby) == GroupView(
        record=amended, revision=2, active="a", active_lease=mine, presences={"a": PRESENCE}
    )


def test_of_candidates_that_start_together_one_wins(instances):
    def stand(election, name):
        election.campaign(0, attrs.evolve(RECORD, members=(name,)), name, election.grant(60))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(stand, [instances.add() for _ in range(6)], "abcdef"))
    view = instances.add().read()
    assert (view.revision, view.record.members) == (1, (view.active,))


def test_an_object_that_exists_is_not_created_again(instances):
    entries = instances.lease_object()
    for revision in "70":
        entries.create({"revision": revision})
    assert entries.get() == {"revision": "7"}


def test_a_lease_ends_only_after_its_holder_has_given_up(instances, kubernetes):
    (active, lease), standby = instances.elect(), instances.add()
    for _ in range(20):
        valid_until_ms = instances.now_ms + 1000 * active.renew(lease)
        assert instances.read(standby, 450).active == "a"
    while instances.read(standby, 450).active:
        assert instances.now_ms < valid_until_ms + 2000
    assert instances.now_ms > valid_until_ms
    assert active.renew(lease) == 0
    assert not active.amend(1, RECORD, lease)
    active.campaign(1, RECORD, "a", lease)
    assert instances.read(standby) == GroupView(record=RECORD, revision=1)
    kept = kubernetes.ok("GET", LEASE)["metadata"]["annotations"]
    assert kept.keys() == {"parleymq/record", "parleymq/revision", "parleymq/active"}


def test_a_lease_survives_a_time_in_which_nobody_reached_the_server(instances):
    (active, lease), standby = instances.elect(), instances.add()
    instances.read(standby)
    assert instances.read(standby, 60_000).active == "a"
    assert active.renew(lease) == 4


def test_most_renewals_write_nothing(instances, kubernetes):
    active, lease = instances.elect(10)
    versions = set()
    for instances.now_ms in range(0, 4000, 200):
        assert active.renew(lease) >= 8
        versions.add(kubernetes.ok("GET", LEASE)["metadata"]["resourceVersion"])
    assert len(versions) == 2


def test_any_instance_can_revoke_a_lease_and_do_so_again(instances):
    (active, lease), standby = instances.elect(), instances.add()
    for _ in range(2):
        standby.revoke(lease)
    standby.campaign(1, RECORD, "b", standby.grant(4))
    assert instances.read(active).active == "b"
    assert active.renew(lease) == 0


def test_a_candidate_replaces_only_the_active_that_it_names(instances):
    (active, lease), standby = instances.elect(), instances.add()
    mine = standby.grant(4)
    standby.campaign(1, RECORD, "b", mine, replaces=lease + 1)
    assert instances.read(standby).active == "a"
    standby.campaign(1, RECORD, "b", mine, replaces=lease)
    assert not active.amend(2, RECORD, lease)
    assert instances.read(standby).active == "b"


def test_a_deleted_object_is_a_group_without_a_record(instances, kubernetes):
    active, lease = instances.elect()
    kubernetes.ok("DELETE", LEASE)
    assert instances.read(active) == GroupView()
    assert active.renew(lease) == 0
    assert active.renew(active.grant(4))


def test_a_new_token_is_used_at_once(instances, kubernetes, tmp_path):
    account = shutil.copytree(kubernetes.account_for("election"), tmp_path / "account")
    election = instances.add(account=account)
    lease = election.grant(60)
    kubernetes.write_account(account, "election", "parleymq", audiences=["another server"])
    with pytest.raises(Unreachable, match="401"):
        instances.read(election)
    kubernetes.write_account(account, "election", "parleymq")
    instances.now_ms += 30_000
    assert election.renew(lease) == 60


def test_the_role_reaches_no_other_lease_and_the_error_says_so(instances):
    with pytest.raises(Unreachable, match=r'403: .*"other-election" is forbidden'):
        instances.add(group="other").grant(4)


def test_a_server_of_another_authority_is_not_trusted(instances, kubernetes, tmp_path):
    account = shutil.copytree(kubernetes.account_for("election"), tmp_path / "account")
    trustme.CA().cert_pem.write_to_path(account / "ca.crt")
    election = instances.add(account=account)
    with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        election.read()
    kubernetes.authority.cert_pem.write_to_path(account / "ca.crt")
    instances.reloader.reload()
    assert election.read() == GroupView()


def test_a_patch_that_the_server_finds_invalid_is_an_error(instances):
    election, lease = instances.elect()
    with pytest.raises(Unreachable, match=r"422: .*annotations"):
        election.announce("a", attrs.evolve(PRESENCE, address="x" * 300_000), lease)


@pytest.mark.long
def test_the_active_stays_while_the_api_server_hangs_for_less_than_the_lease(kubernetes, tmp_path):
    with Group(tmp_path, kubernetes, "--ha-lease-seconds", 15) as group:
        group.grow_to(3)
        with Load(group) as load:
            active = group.active()
            kubernetes.process.send_signal(signal.SIGSTOP)
            try:
                eventually(lambda: "timed out" in active.log())
                load.wait_for_progress()
            finally:
                kubernetes.process.send_signal(signal.SIGCONT)
            eventually(lambda: "answers again" in active.log())
            assert group.active() is active
            assert "steps down" not in active.log()
            assert load.violations() == []


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"ha_kubernetes_url": ""}, "outside a pod, --ha-kubernetes needs --ha-kubernetes-url"),
        ({"ha_kubernetes_url": "http://127.0.0.1:1"}, "must be https://HOST:PORT"),
        ({"ha_kubernetes_account": "gone"}, "gone must hold a service account's token"),
        ({"ha_group": "My_Group"}, "takes no name such as 'My_Group'"),
        ({"etcd": "127.0.0.1:1"}, "--etcd cannot be used with --ha-kubernetes"),
        ({"etcd": "127.0.0.1:1", "ha_kubernetes": False}, "-url needs --ha-kubernetes"),
    ],
)
def test_settings_that_cannot_work_end_the_start(tmp_path, monkeypatch, options, problem):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.crt")
    for name in ("token", "namespace"):
        (tmp_path / name).write_text("\ufeffword\r\n")
    usable = {
        "ha_group": "g",
        "ha_kubernetes": True,
        "ha_kubernetes_url": "https://127.0.0.1:1",
        "ha_kubernetes_account": str(tmp_path),
    }
    with pytest.raises(StartError, match=problem):
        parleymq.Router(**usable | options).start()
