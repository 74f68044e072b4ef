"""This module stands in for a kubelet and for kube-proxy, in one namespace of a real API server.

Kubernetes' own controllers make the pods, pace rolling updates and list a Service's endpoints. Each
pod's command runs as a local process, with its variables, volumes and readiness probe.
"""

import base64
import contextlib
import re
import ssl
import subprocess
import threading

from testbed import programs
from testbed.containers import Container, image_variables
from testbed.ha_group import http_status
from testbed.ports import free_ports
from testbed.proxy import Proxy

_CONTROLLERS = "statefulset,endpointslice,disruption"
_NODE = "local"


class Pod:
    """This is what has one pod's name. Its ports and its claimed volumes outlast each pod."""

    def __init__(self, kubernetes, folder, manifest, address):
        self.name, self.address = manifest["metadata"]["name"], address
        self.is_held = False
        """While this is set, its status is not reported and it is not restarted."""
        self.uid = self.container = None
        self._kubernetes, self._folder = kubernetes, folder
        declared = manifest["spec"]["containers"][0]["ports"]
        self._ports = dict(zip((p["containerPort"] for p in declared), free_ports(2), strict=True))
        self.ports = {port["name"]: self._ports[port["containerPort"]] for port in declared}

    def start(self, manifest):
        metadata, spec = manifest["metadata"], manifest["spec"]
        (container,) = spec["containers"]
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        mounted = {
            mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]
        }
        local = {path: self._folder_of(volume, metadata) for path, volume in mounted.items()}
        local |= {str(declared): port for declared, port in self._ports.items()}
        local[f"{spec['hostname']}.{spec['subdomain']}.{metadata['namespace']}.svc"] = "localhost"
        self.uid, self.container = metadata["uid"], Container(self._folder / self.name, local)
        for path, volume in mounted.items():
            local[path].mkdir(parents=True, exist_ok=True)
            for source in volume.get("projected", {}).get("sources", ()):
                self._project(manifest, source, local[path], volume["projected"]["defaultMode"])
        for first in spec.get("initContainers", ()):
            self.container.start(first["command"], image_variables())
            if self.container.process.wait():
                return
        self.container.start(container["command"], self._variables(manifest))

    def is_ready(self, manifest):
        probe = manifest["spec"]["containers"][0]["readinessProbe"]["httpGet"]
        url = f"{probe['scheme']}://127.0.0.1:{self.ports[probe['port']]}{probe['path']}"
        # The kubelet verifies no certificate.
        return http_status(url, ssl._create_unverified_context()) == 200

    def _folder_of(self, volume, metadata):
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        return self._folder / (claim or f"{metadata['uid']}/{volume['name']}")

    def _project(self, manifest, source, folder, mode):
        namespace, spec = manifest["metadata"]["namespace"], manifest["spec"]
        if "serviceAccountToken" in source:
            pod = {"apiVersion": "v1", "kind": "Pod", "name": self.name, "uid": self.uid}
            account = spec["serviceAccountName"]
            self._kubernetes.write_account(folder, namespace, account, boundObjectRef=pod)
        elif secret := source.get("secret"):
            path = f"/api/v1/namespaces/{namespace}/secrets/{secret['name']}"
            data = self._kubernetes.ok("GET", path)["data"]
            for item in secret["items"]:
                file, text = folder / item["path"], base64.b64decode(data[item["key"]]).decode()
                file.unlink(missing_ok=True)
                file.write_text(self.container.localize(text) if file.suffix == ".toml" else text)
                file.chmod(mode)

    def _variables(self, manifest):
        given = {}
        for variable in manifest["spec"]["containers"][0]["env"]:
            if "valueFrom" in variable:
                part, field = variable["valueFrom"]["fieldRef"]["fieldPath"].split(".")
                value = manifest[part][field]
            else:
                value = re.sub(r"\$\((\w+)\)", lambda name: given[name[1]], variable["value"])
            given[variable["name"]] = value
        server = self._kubernetes
        found = {
            "KUBERNETES_SERVICE_HOST": server.host,
            "KUBERNETES_SERVICE_PORT": str(server.port),
        }
        return image_variables() | found | given


class Kubelet(contextlib.ExitStack):
    def __init__(self, kubernetes, namespace, folder):
        super().__init__()
        self.pods = {}
        self._kubernetes, self._namespace, self._folder = kubernetes, namespace, folder
        self._path = f"/api/v1/namespaces/{namespace}/pods"
        self._proxies = {}
        self._stopping = threading.Event()

    def __enter__(self):
        command = [
            programs.require("kube-controller-manager"),
            f"--kubeconfig={self._kubernetes.kubeconfig}",
            f"--controllers={_CONTROLLERS}",
            "--leader-elect=false",
            "--secure-port=0",
        ]
        self._kubernetes.send("POST", "/api/v1/nodes", {"metadata": {"name": _NODE}})
        self._kubernetes.ok("POST", "/api/v1/namespaces", {"metadata": {"name": self._namespace}})
        with open(self._folder / "controllers.log", "a") as log:
            controllers = self.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        self.callback(controllers.kill)
        thread = threading.Thread(target=self._run, daemon=True)
        thread.start()
        self.callback(thread.join)
        self.callback(self._stopping.set)
        return self

    def service(self, name, port):
        """Return a proxy that leads to a ready endpoint of the Service's named port."""
        proxy = self._proxies[name, port] = self.enter_context(Proxy(0, record=False))
        return proxy

    def endpoints(self, service):
        """Return the pods to which the Service leads."""
        path = f"/apis/discovery.k8s.io/v1/namespaces/{self._namespace}/endpointslices"
        found = self._kubernetes.ok(
            "GET", f"{path}?labelSelector=kubernetes.io/service-name={service}"
        )
        listed = (endpoint for each in found["items"] for endpoint in each["endpoints"] or ())
        return [self.pods[e["targetRef"]["name"]] for e in listed if e["conditions"]["ready"]]

    def _run(self):
        try:
            while not self._stopping.wait(0.2):
                for manifest in self._kubernetes.ok("GET", self._path)["items"]:
                    self._sync(manifest)
                for (service, port), proxy in list(self._proxies.items()):
                    proxy.target_port = next((p.ports[port] for p in self.endpoints(service)), 0)
        finally:
            for pod in self.pods.values():
                if pod.container is not None:
                    pod.container.kill()

    def _sync(self, manifest):
        name, send = manifest["metadata"]["name"], self._kubernetes.send
        if name not in self.pods:
            # An endpoint may not be on loopback. Nothing connects to this address.
            address = f"192.0.2.{len(self.pods) + 1}"
            self.pods[name] = Pod(self._kubernetes, self._folder, manifest, address)
        pod, path = self.pods[name], f"{self._path}/{name}"
        is_running = pod.container is not None and pod.container.process.poll() is None
        if pod.is_held:
            return
        if "nodeName" not in manifest["spec"]:
            send("POST", f"{path}/binding", {"metadata": {"name": name}, "target": {"name": _NODE}})
        elif "deletionTimestamp" in manifest["metadata"]:
            if is_running:
                pod.container.process.terminate()
                pod.container.process.wait(manifest["spec"]["terminationGracePeriodSeconds"])
            send("DELETE", path, {"gracePeriodSeconds": 0})
        elif not is_running:
            pod.start(manifest)
        else:
            ready = {"type": "Ready", "status": str(pod.is_ready(manifest))}
            status = {"phase": "Running", "podIP": pod.address, "conditions": [ready]}
            send("PATCH", f"{path}/status", {"status": status}, "strategic-merge")
