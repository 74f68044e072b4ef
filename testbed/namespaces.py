"""This module runs each instance of an HA group in a network namespace of its own.

The namespaces share a bridge with the test, in the address range that is reserved for benchmarks.
A partition then loses real packets, where a proxy could only hold bytes back.
"""

import contextlib
import random
import secrets

import pytest

from testbed import programs
from testbed.dependencies import output_of
from testbed.ha_group import Group

_NOBODY = "02:00:00:00:00:00"
"""No interface has this hardware address."""


class Network(contextlib.ExitStack):
    """Clients connect from the bridge's first address. The election listens on `election_host`."""

    def __init__(self):
        super().__init__()
        self._program = programs.require("ip")
        self._name = f"pmq{secrets.token_hex(3)}"
        self._subnet = f"198.18.{random.SystemRandom().randrange(256)}"
        self._namespaces = {}
        self.election_host = f"{self._subnet}.2"

    def __enter__(self):
        try:
            # Making these needs privileges that a test run rarely has, so their lack is no failure.
            self._ip("netns", "add", self._name)
            self._ip("netns", "delete", self._name)
            self._ip("link", "add", self._name, "type", "bridge")
        except AssertionError as error:
            pytest.skip(f"network namespaces cannot be made here: {error}")
        self.callback(self._ip, "link", "delete", self._name)
        for host in (f"{self._subnet}.1", self.election_host):
            self._ip("address", "add", f"{host}/24", "dev", self._name)
        # A bridge would otherwise change its hardware address as ports are added.
        self._ip("link", "set", self._name, "address", "02:00:00:00:00:01", "up")
        return self

    def add_host(self):
        """Make a namespace, and return its address and the command that runs a program in it."""
        number = 10 + len(self._namespaces)
        host, name = f"{self._subnet}.{number}", f"{self._name}-{number}"
        self._namespaces[host] = name
        self._ip("netns", "add", name)
        self.callback(self._ip, "netns", "delete", name)
        self._ip("link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", name)
        self.callback(self._ip, "link", "delete", name)
        self._ip("link", "set", name, "master", self._name, "up")
        self._ip("-n", name, "address", "add", f"{host}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            self._ip("-n", name, "link", "set", device, "up")
        return host, [self._program, "netns", "exec", name]

    @contextlib.contextmanager
    def dropping(self, source, destination):
        """Silently lose what one host sends to another. The way back stays open."""
        neighbour = ("-n", self._namespaces[source], "neighbour")
        self._ip(*neighbour, "replace", destination, "lladdr", _NOBODY, "dev", "eth0")
        yield
        self._ip(*neighbour, "delete", destination, "dev", "eth0")

    @contextlib.contextmanager
    def unplugged(self, host):
        self._ip("link", "set", self._namespaces[host], "down")
        yield
        self._ip("link", "set", self._namespaces[host], "up")

    def _ip(self, *arguments):
        output_of([self._program, *arguments])


class NamespaceGroup(Group):
    """The instances are beyond loopback, so they have a secret and a first user."""

    def __init__(self, folder, etcd, network):
        secret = folder / "secret"
        secret.touch(0o600)
        secret.write_text(secrets.token_hex())
        super().__init__(folder, etcd, "--ha-secret-file", secret)
        self.network = network
        self._password = secrets.token_hex()

    def add(self, *arguments):
        host, enter = self.network.add_host()
        member = super().add("--bind", host, *arguments)
        member.host, member.login = host, f"admin:{self._password}@"
        member.command = [*enter, *member.command]
        member.env = {"PARLEYMQ_ADMIN_PASSWORD": self._password}
        return member
