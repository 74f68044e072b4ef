"""What the Helm chart renders, and which values it refuses."""

import base64
import re

import pytest
import yaml

from parleymq.stacks.kit.identity import VERSION
from testbed.containers import image_instruction
from testbed.kubernetes import CHART, helm


@pytest.fixture
def render(tmp_path):
    def run(release="shop", **values):
        done = helm(tmp_path, "template", release, CHART, values=values)
        assert done.returncode == 0, done.stderr
        return {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(done.stdout)}

    return run


def pod_of(objects):
    return objects["StatefulSet", "shop-parleymq"]["spec"]["template"]


def test_it_passes_helms_own_checks(tmp_path):
    done = helm(tmp_path, "lint", "--strict", CHART)
    assert done.returncode == 0, done.stdout


def test_it_runs_this_versions_image_as_that_images_user(render):
    pod = pod_of(render())["spec"]
    assert pod["containers"][0]["image"] == f"parleymq:{VERSION}"
    assert "{runAsUser}:{runAsGroup}".format(**pod["securityContext"]) == image_instruction("USER")


def test_a_pod_that_kubectl_scale_adds_may_label_itself(render):
    (rule,) = (r for r in render()["Role", "shop-parleymq"]["rules"] if r["verbs"] == ["patch"])
    assert "shop-parleymq-4" in rule["resourceNames"]
    assert all(re.fullmatch(r"shop-parleymq-\d+", name) for name in rule["resourceNames"])


def test_no_two_secrets_are_alike(render):
    made = [render()["Secret", "shop-parleymq"]["data"] for _ in range(2)]
    secrets = {base64.b64decode(secret) for data in made for secret in data.values()}
    assert len(secrets) == 6
    assert min(map(len, secrets)) >= 32


def test_with_ones_own_secret_it_renders_the_same_each_time(render):
    assert render(existingSecret="mine") == render(existingSecret="mine")


@pytest.mark.parametrize("release", ["parleymq", "123", "true", "a.b", "x" * 53, "parleymq" * 6])
def test_any_release_name_gives_names_that_kubernetes_takes(render, release):
    for (kind, name), made in render(release).items():
        assert re.fullmatch("[a-z]([a-z0-9-]*[a-z0-9])?", name)
        assert len(name) <= (52 if kind == "StatefulSet" else 63)
        assert made["metadata"]["labels"]["app.kubernetes.io/instance"] == release


def test_values_for_the_pod_reach_it(render):
    plain = {
        "nodeSelector": {"disk": "ssd"},
        "tolerations": [{"key": "brokers", "operator": "Exists"}],
        "affinity": {"podAffinity": {}},
        "priorityClassName": "high",
    }
    variable = {"name": "PARLEYMQ_LOG_LEVEL", "value": "debug"}
    volume, mount = {"name": "more", "emptyDir": {}}, {"name": "more", "mountPath": "/more"}
    extra = {"extraEnv": [variable], "extraVolumes": [volume], "extraVolumeMounts": [mount]}
    pod = pod_of(render(podLabels={"team": "1"}, podAnnotations={"a": "b"}, **plain, **extra))
    (container,) = pod["spec"]["containers"]
    assert plain.items() <= pod["spec"].items()
    assert (container["env"][-1], container["volumeMounts"][-1]) == (variable, mount)
    assert pod["spec"]["volumes"][-1] == volume
    assert (pod["metadata"]["labels"]["team"], pod["metadata"]["annotations"]["a"]) == ("1", "b")


def test_a_registry_may_have_a_port_and_a_tag_a_digest(render):
    image = {"repository": "registry.example:5000/parleymq", "tag": "1.0@sha256:ab"}
    (container,) = pod_of(render(image=image))["spec"]["containers"]
    assert container["image"] == "registry.example:5000/parleymq:1.0@sha256:ab"


def test_a_configuration_saved_on_windows_is_read(render):
    data = render(config="\ufeff[log]\r\nformat = 'json'\r\n")["Secret", "shop-parleymq-config"]
    assert base64.b64decode(data["data"]["parleymq.toml"]) == b"[log]\r\nformat = 'json'\r\n"


@pytest.mark.parametrize(
    ("values", "problem"),
    [
        ({"replicaCount": 3}, "replicaCount"),
        ({"replicas": "three"}, "replicas"),
        ({"tls": {"enabled": True}}, "enabled"),
        ({"ha": {"leaseSecond": 5}}, "leaseSecond"),
        ({"storage": {"size": "10GB"}}, "size"),
        ({"resources": {"limits": {"memory": "512m"}}}, "memory"),
        ({"resources": {"limit": {"memory": "1Gi"}}}, "limit"),
        ({"serviceMonitor": {"enabled": "false"}}, "enabled"),
        ({"image": {"tag": 1.10}}, "tag"),
        ({"ha": {"minCopies": 4}}, "no message would ever be confirmed"),
        ({"backups": {"claimName": "b", "restoreFrom": "a.tar"}}, "and replicas=1"),
        ({"backups": {"claimName": "b", "restoreFrom": "/var/backups/a.tar"}}, "/restoreFrom"),
        ({"config": "backup.keep = 3"}, "needs backups.claimName"),
        ({"image": {"repository": "registry.example:5000/parleymq:1.0"}}, "repository"),
        ({"config": "[net"}, "config is not valid TOML"),
        ({"config": "[net]\nport = 1"}, "config sets net.port, which the chart sets"),
        ({"podLabels": {"parleymq/active": "x"}}, "podLabels"),
    ],
)
def test_a_mistake_in_the_values_is_named(tmp_path, values, problem):
    done = helm(tmp_path, "template", "shop", CHART, values=values)
    assert done.returncode != 0
    assert problem in done.stderr
