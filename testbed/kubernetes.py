"""This module runs a real Kubernetes API server on loopback, and Helm against it alone."""

import contextlib
import json
import os
import secrets
import ssl
import subprocess
from pathlib import Path

import trustme

from testbed import programs
from testbed.ha_group import EtcdServer
from testbed.ports import free_ports
from testbed.waiting import eventually
from testbed.web import Http

CHART = Path(__file__).parents[1] / "deploy/helm/parleymq"


def helm(folder, *arguments, values=None):
    """Run Helm with `folder` as its home. It knows only the cluster in `folder/kubeconfig`."""
    command = [programs.require("helm"), *map(str, arguments)]
    variables = {"HOME": str(folder), "KUBECONFIG": f"{folder}/kubeconfig"}
    if values is not None:
        command += ["--values", "-"]
    return subprocess.run(
        command, input=json.dumps(values), env=variables, capture_output=True, text=True
    )


class ApiServer(contextlib.ExitStack):
    """This can stand in for an `EtcdServer` in a `Group`. It enforces roles, and issues tokens."""

    def __init__(self, folder, host="127.0.0.1"):
        super().__init__()
        self.folder = Path(folder)
        self.program = programs.require("kube-apiserver")
        self.etcd = EtcdServer(self.folder / "etcd")
        self.host, (self.port,) = host, free_ports(1)
        self.url = f"https://{host}:{self.port}"
        self.authority = trustme.CA()
        self.kubeconfig = self.folder / "kubeconfig"
        self._token = secrets.token_hex()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.authority.configure_trust(context)
        self._http = Http(self.url, None, tls=context)
        self._accounts = {}

    def __enter__(self):
        self.enter_context(self.etcd)
        self._write_credentials()
        self.callback(self.kill)
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def start(self):
        options = {
            "etcd-servers": self.etcd.url,
            "bind-address": self.host,
            "advertise-address": self.host,
            "endpoint-reconciler-type": "none",
            "secure-port": self.port,
            "tls-cert-file": self.folder / "server.pem",
            "tls-private-key-file": self.folder / "server.pem",
            "token-auth-file": self.folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": self.url,
            "service-account-key-file": self.folder / "signing.pem",
            "service-account-signing-key-file": self.folder / "signing.pem",
            "service-cluster-ip-range": "10.96.0.0/16",
        }
        with open(self.folder / "apiserver.log", "a") as log:
            arguments = [f"--{name}={value}" for name, value in options.items()]
            self.process = subprocess.Popen([self.program, *arguments], stdout=log, stderr=log)
        eventually(self._is_ready, 110)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def send(self, method, path, body=None, patch="merge"):
        """Send a request as the cluster's administrator."""
        headers = {"Authorization": f"Bearer {self._token}"}
        if method == "PATCH":
            headers["Content-Type"] = f"application/{patch}-patch+json"
        return self._http(method, path, body, headers)

    def ok(self, method, path, body=None, patch="merge"):
        answer = self.send(method, path, body, patch)
        assert answer.status < 300, (method, path, answer.value)
        return answer.value

    def helm(self, *arguments, values=None):
        done = helm(self.folder, *arguments, values=values)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def write_account(self, folder, namespace, account, **token_spec):
        """Write a service account's files as the kubelet does, with a new token."""
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        issued = self.ok("POST", path, {"spec": {"expirationSeconds": 86_400, **token_spec}})
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "namespace").write_text(namespace)
        self.authority.cert_pem.write_to_path(folder / "ca.crt")
        (folder / "token.new").write_text(issued["status"]["token"])
        os.replace(folder / "token.new", folder / "token")
        return folder

    def account_for(self, group):
        """Install the chart in the namespace `group`, and return its service account's folder.

        The account has the chart's Role and nothing more, so its HA group is named `parleymq`.
        """
        if group not in self._accounts:
            self.helm("install", "parleymq", CHART, "--namespace", group, "--create-namespace")
            self._accounts[group] = self.write_account(self.folder / group, group, "parleymq")
        return self._accounts[group]

    def router_options(self, group, address=None):
        """Return the options by which an instance finds it, at another HOST:PORT if given."""
        url = f"https://{address}" if address else self.url
        return [
            *("--ha-group", "parleymq", "--ha-kubernetes", "true", "--ha-kubernetes-url", url),
            *("--ha-kubernetes-account", self.account_for(group)),
        ]

    def _is_ready(self):
        assert self.process.poll() is None, (self.folder / "apiserver.log").read_text()[-2000:]
        with contextlib.suppress(OSError):
            return self.send("GET", "/readyz").status == 200

    def _write_credentials(self):
        certificate = self.authority.issue_cert(self.host, "127.0.0.1")
        certificate.private_key_and_cert_chain_pem.write_to_path(self.folder / "server.pem")
        trustme.CA().private_key_pem.write_to_path(self.folder / "signing.pem")
        self.authority.cert_pem.write_to_path(self.folder / "ca.crt")
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        cluster = {"server": self.url, "certificate-authority": str(self.folder / "ca.crt")}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(config))
        self.kubeconfig.chmod(0o600)
