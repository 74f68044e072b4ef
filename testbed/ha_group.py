"""This module runs a real etcd, and an HA group of real router processes.

A group can have a proxy on each network path, so that a test can cut it.
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

from parleymq import NegotiationError, ParleyError
from parleymq.admin import Admin
from testbed import programs
from testbed.ports import free_ports
from testbed.processes import RouterProcess
from testbed.proxy import Proxy
from testbed.waiting import eventually
from testbed.web import Http


def http_status(url, tls=None):
    """Return the status of a GET request, or 0 if nothing answers."""
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
    opener = urllib.request.build_opener(*handlers)
    try:
        with opener.open(url, timeout=2) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return 0


class EtcdServer:
    def __init__(self, folder, host="127.0.0.1", **options):
        self.folder = Path(folder)
        self.options = {name.replace("_", "-"): value for name, value in options.items()}
        self.program = programs.require("etcd")
        self.port, peer_port = free_ports(2)
        self.peer_url = f"http://127.0.0.1:{peer_port}"
        self.url = f"http://{host}:{self.port}"

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.kill()

    def start(self):
        self.launch()
        self.wait_until_healthy()
        return self

    def launch(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        peer = self.peer_url
        options = {
            "data-dir": self.folder / "data",
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            # A lone member waits out one election before it answers.
            "heartbeat-interval": 20,
            "election-timeout": 100,
            **self.options,
        }
        with open(self.folder / "etcd.log", "a") as log:
            arguments = [f"--{name}={value}" for name, value in options.items()]
            self.process = subprocess.Popen([self.program, *arguments], stdout=log, stderr=log)

    def wait_until_healthy(self):
        eventually(lambda: http_status(f"{self.url}/health") == 200, 60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def router_options(self, group, address=None):
        """Return the options by which an instance finds it, at another HOST:PORT if given."""
        return ["--ha-group", group, "--etcd", f"http://{address}" if address else self.url]

    def post(self, path, **body):
        return Http(self.url, None).ok("POST", f"/v3/{path}", body)

    def save(self):
        """Copy its data as a snapshot of its disk would."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        shutil.copytree(self.folder / "data", self.folder / "saved")
        self.process.send_signal(signal.SIGCONT)

    def restore(self):
        self.kill()
        shutil.rmtree(self.folder / "data")
        (self.folder / "saved").rename(self.folder / "data")
        self.start()


class EtcdCluster(contextlib.ExitStack):
    """This cluster has three members, with etcd's default timeouts."""

    def __init__(self, folder):
        super().__init__()
        timeouts = {"heartbeat_interval": 100, "election_timeout": 1000}
        self.members = [EtcdServer(Path(folder) / name, name=name, **timeouts) for name in "xyz"]
        self.url = ",".join(member.url for member in self.members)

    def __enter__(self):
        peers = ",".join(f"{member.options['name']}={member.peer_url}" for member in self.members)
        for member in self.members:
            member.options["initial-cluster"] = peers
            member.launch()
            self.callback(member.kill)
        self.wait_until_healthy()
        return self

    def wait_until_healthy(self):
        for member in self.members:
            member.wait_until_healthy()

    def router_options(self, group, address=None):
        assert not address, "one address cannot lead to three members"
        return ["--ha-group", group, "--etcd", self.url]

    def leader(self):
        def leads(member):
            status = member.post("maintenance/status")
            return status.get("leader") == status["header"]["member_id"]

        return eventually(lambda: next(filter(leads, self.members), None))


class Member(RouterProcess):
    def __init__(self, folder, group, etcd, arguments, proxied):
        self.http_port, port = free_ports(2)
        self.to_etcd = self.from_peers = None
        options = ["--http-port", self.http_port, *arguments]
        if proxied:
            self.to_etcd, self.from_peers = Proxy(etcd.port, False), Proxy(port, False)
            options += ["--ha-advertise", f"127.0.0.1:{self.from_peers.port}"]
        election = etcd.router_options(group, proxied and f"127.0.0.1:{self.to_etcd.port}")
        super().__init__(folder, *election, *options)
        self.port = port
        self.paused = False
        self.host, self.login = "127.0.0.1", ""

    @property
    def url(self):
        return f"smqp://{self.login}{self.host}:{self.port}"

    @property
    def amqp_url(self):
        return f"amqp://{self.login or 'guest:guest@'}{self.host}:{self.port}"

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def http_url(self):
        return f"http://{self.host}:{self.http_port}"

    def is_active(self):
        return self._passes("ready")

    def is_in_sync(self):
        return self._passes("in-sync")

    def _passes(self, probe):
        url = f"{self.http_url}/health/{probe}"
        return self.running and not self.paused and http_status(url) == 200

    def pause(self):
        self.paused = True
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.paused = False
        self.process.send_signal(signal.SIGCONT)

    def close(self):
        self.kill()
        for proxy in filter(None, (self.to_etcd, self.from_peers)):
            proxy.close()


class Group(contextlib.ExitStack):
    """`etcd` is whatever elects the active: an etcd, or an `ApiServer` of Kubernetes."""

    def __init__(self, folder, etcd, *arguments, proxied=False):
        super().__init__()
        self.folder, self.etcd = Path(folder), etcd
        self.name = re.sub("[^a-z0-9]+", "-", self.folder.name.lower())[-50:].strip("-")
        self.members = []
        self._arguments, self._proxied = arguments, proxied

    @property
    def url(self):
        hosts = ",".join(f"{member.host}:{member.port}" for member in self.members)
        return f"smqp://{self.members[0].login}{hosts}"

    def add(self, *arguments):
        """Add a member to the group, and return it without starting it."""
        folder = self.folder / f"instance{len(self.members)}"
        arguments = (*self._arguments, *arguments)
        member = Member(folder, self.name, self.etcd, arguments, self._proxied)
        self.callback(member.close)
        self.members.append(member)
        return member

    def grow_to(self, count):
        while len(self.members) < count:
            self.add().start()
        self.wait_for_copies(count)
        return self

    def active(self):
        return eventually(lambda: next((m for m in self.members if m.is_active()), None), 60)

    def standbys(self):
        active = self.active()
        return [member for member in self.members if member is not active]

    def instances(self):
        with Admin(self.active().url) as admin:
            return admin.list("/instances")

    def wait_for_copies(self, count):
        def has_them():
            with contextlib.suppress(ParleyError, NegotiationError):
                rows = self.instances()
                return sum(row["in_sync"] and row["role"] != "absent" for row in rows) == count

        eventually(has_them, 90)
