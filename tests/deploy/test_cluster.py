"""The chart is installed into a real API server, and its pods run as local processes."""

import base64
import contextlib
import shutil
import signal
import ssl
import time
import types

import pytest
import trustme

import parleymq
from testbed.kubelet import Kubelet
from testbed.kubernetes import CHART
from testbed.waiting import eventually
from testbed.web import Http
from tests.support.ha_load import Load, contents

pytestmark = pytest.mark.timeout(600)

NAME = "shop-parleymq"
SERVICE_MONITORS = {
    "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
    "spec": {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


class Release:
    def __init__(self, kubernetes, kubelet, namespace):
        self.kubernetes, self.kubelet, self.namespace = kubernetes, kubelet, namespace
        self.service = kubelet.service(NAME, "amqp")

    def helm(self, *arguments, values=None):
        return self.kubernetes.helm(*arguments, "--namespace", self.namespace, values=values)

    def apply(self, **values):
        self.helm("upgrade", "--install", "shop", CHART, values=values)
        self.wait_until_rolled_out()

    def wait_until_rolled_out(self):
        def is_done():
            found = self.get("apis/apps/v1", "statefulsets")
            status = found["status"]
            counts = {status.get(f"{which}Replicas", 0) for which in ("ready", "updated")}
            is_current = status.get("observedGeneration") == found["metadata"]["generation"]
            return is_current and counts | {status["replicas"]} == {found["spec"]["replicas"]}

        eventually(is_done, 240)

    def get(self, api, kind, name=NAME):
        return self.kubernetes.ok("GET", f"/{api}/namespaces/{self.namespace}/{kind}/{name}")

    def secret(self, key, name=NAME):
        return base64.b64decode(self.get("api/v1", "secrets", name)["data"][key]).decode()

    def add_secret(self, name, **data):
        secret = {"metadata": {"name": name}, "stringData": data}
        self.kubernetes.ok("POST", f"/api/v1/namespaces/{self.namespace}/secrets", secret)

    def active(self):
        return eventually(lambda: self.kubelet.endpoints(NAME), 120)[0]

    def url(self):
        """Wait until the Service answers, and return its URL."""
        url = f"smqp://admin:{self.secret('admin-password')}@127.0.0.1:{self.service.port}"

        def answers():
            with contextlib.suppress(parleymq.ParleyError, parleymq.NegotiationError):
                return parleymq.connect(url).close() is None

        eventually(answers, 120)
        return url

    def load(self):
        """Its native and AMQP clients know only the Service."""
        url = self.url()
        service = types.SimpleNamespace(port=0, amqp_url=url.replace("smqp", "amqp", 1))
        return Load(types.SimpleNamespace(url=url, members=[service]))


@pytest.fixture
def release(kubernetes, tmp_path):
    namespace = tmp_path.name.replace("_", "-").lower()
    with Kubelet(kubernetes, namespace, tmp_path) as kubelet:
        yield Release(kubernetes, kubelet, namespace)
    for pod in kubelet.pods.values():
        assert "Traceback" not in pod.container.log(), pod.container.log()


def test_the_default_chart_serves_through_a_failover_and_a_rolling_update(release):
    release.apply()
    pods, secrets = release.kubelet.pods.values(), release.get("api/v1", "secrets")["data"]
    budget = ("apis/policy/v1", "poddisruptionbudgets")
    eventually(lambda: release.get(*budget)["status"]["disruptionsAllowed"] == 1)
    assert len(release.kubelet.endpoints(f"{NAME}-pods")) == 3
    with release.load() as load:
        # Its machine is gone, so the pod stays ready, and cannot remove its own label.
        former = release.active()
        former.is_held = True
        former.container.kill()
        eventually(lambda: release.kubelet.endpoints(NAME) not in ([], [former]), 120)
        eventually(lambda: former not in release.kubelet.endpoints(NAME))
        load.wait_for_progress()
        former.is_held = False

        before = {pod.uid for pod in pods}
        release.apply(config="[log]\nformat = 'json'\n")
        assert not before & {pod.uid for pod in pods}
        assert all('"level"' in pod.container.log() for pod in pods)
        load.wait_for_progress()
        assert load.violations() == []
    eventually(lambda: len(release.kubelet.endpoints(NAME)) == 1)
    assert release.get("api/v1", "secrets")["data"] == secrets


@pytest.mark.long
def test_a_hung_active_is_replaced_and_a_group_survives_a_reinstall(release):
    release.apply(ha={"leaseSeconds": 4})
    with release.load() as load:
        former = release.active()
        former.is_held = True
        former.container.process.send_signal(signal.SIGSTOP)
        eventually(lambda: former not in release.kubelet.endpoints(NAME), 120)
        former.container.process.send_signal(signal.SIGCONT)
        former.is_held = False
        load.wait_for_progress()
        release.apply(replicas=0)
        release.helm("uninstall", "shop")
        release.apply()
        load.wait_for_progress()
        assert load.violations() == []


@pytest.mark.long
def test_a_backup_is_restored_and_grows_into_a_group(release, tmp_path):
    backups, lease = {"claimName": "backups"}, f"leases/{NAME}-election"
    release.apply(replicas=1, backups=backups, config="backup.every_seconds = 1")
    with parleymq.connect(release.url()) as connection:
        connection.session().producer("orders").send("tea")
    later = f"{NAME}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(time.time() + 1))}.tar"
    taken = eventually(lambda: [f for f in tmp_path.glob("backups/*.tar") if f.name >= later])
    restoring = backups | {"restoreFrom": max(taken).name}

    release.apply(replicas=0)
    release.helm("upgrade", "shop", CHART, values={"replicas": 1, "backups": restoring})
    eventually(lambda: "the volume has data" in release.kubelet.pods[f"{NAME}-0"].container.log())
    release.apply(replicas=0)
    shutil.rmtree(tmp_path / f"data-{NAME}-0")
    release.kubernetes.ok(
        "DELETE", f"/apis/coordination.k8s.io/v1/namespaces/{release.namespace}/{lease}"
    )
    release.apply(replicas=1, backups=restoring)
    release.apply(replicas=3)
    with pytest.raises(AssertionError, match="lower replicas by one at a time"):
        release.apply(replicas=1)
    for replicas in (2, 1):
        release.apply(replicas=replicas)
        assert contents(release.url(), "orders") == ["tea"]


def test_tls_and_ones_own_secret_and_the_service_monitors_login(release, tmp_path):
    authority, host = trustme.CA(), f"{NAME}.{release.namespace}.svc"
    issued = authority.issue_cert("localhost", "127.0.0.1")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    pems = (issued.cert_chain_pems[0], issued.private_key_pem, authority.cert_pem)
    files = zip(("tls.crt", "tls.key", "ca.crt"), pems, strict=True)
    release.add_secret("tls", **{name: pem.bytes().decode() for name, pem in files})
    release.add_secret("mine", **{"admin-password": "a", "ha-secret": "b", "metrics-password": "c"})
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    release.kubernetes.ok("POST", definitions, SERVICE_MONITORS)
    eventually(lambda: release.kubernetes.send("GET", "/apis/monitoring.coreos.com/v1")[0] == 200)
    release.apply(
        replicas=2,
        existingSecret="mine",
        tls={"secretName": "tls"},
        serviceMonitor={"enabled": True},
        config="[[auth.users]]\nname = 'ann'\npassword = 'd'\ntags = ['administrator']",
    )

    for login in ("admin:a", "ann:d"):
        url = (
            f"smqps://{login}@localhost:{release.active().ports['amqp']}?ca_file={tmp_path}/ca.pem"
        )
        with parleymq.connect(url) as connection:
            connection.session().producer("orders").send("tea")
    monitor = release.get("apis/monitoring.coreos.com/v1", "servicemonitors")["spec"]
    labels = release.get("api/v1", "services", f"{NAME}-pods")["metadata"]["labels"]
    assert monitor["selector"]["matchLabels"].items() <= labels.items()
    (endpoint,) = monitor["endpoints"]
    login = [release.secret(**endpoint["basicAuth"][part]) for part in ("username", "password")]
    tls = ssl.create_default_context(cadata=release.secret(**endpoint["tlsConfig"]["ca"]["secret"]))
    assert (endpoint["scheme"], endpoint["tlsConfig"]["serverName"]) == ("https", host)
    for pod in release.kubelet.pods.values():
        http = Http(f"https://127.0.0.1:{pod.ports[endpoint['port']]}", *login, tls=tls)
        assert (
            "parleymq_ha_in_sync 1"
            in http.send("GET", endpoint["path"], headers={"Host": host}).value
        )
    with pytest.raises(AssertionError, match="stop the group with replicas=0"):
        release.helm("upgrade", "shop", CHART, "--reuse-values", "--set", "tls.secretName=")
