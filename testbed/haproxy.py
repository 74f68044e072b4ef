"""This module runs a real HAProxy on loopback, in front of some ports."""

import socket
import subprocess
from pathlib import Path

from testbed import programs
from testbed.ports import free_ports
from testbed.waiting import eventually

SOURCE = "127.0.0.2"
"""HAProxy connects from this address, so that a router can tell it from other local clients."""


class HaProxy:
    """`servers` maps a name to a port and the options of HAProxy's `server` line.

    A front end takes its client's address from a PROXY header, as behind a cloud's load balancer,
    if `accept_proxy` is set. That is how a test on loopback can come from anywhere.
    `rules` are further lines of each section, and with a `certificate` the front ends end TLS.
    """

    def __init__(self, folder, servers, accept_proxy=False, rules=(), certificate=None):
        self.program = programs.require("haproxy")
        self.ports = dict(zip(servers, free_ports(len(servers)), strict=True))
        self._file = Path(folder) / f"haproxy-{next(iter(self.ports.values()))}.cfg"
        lines = [
            "defaults",
            "mode tcp",
            *(f"timeout {t} 1m" for t in ("connect", "client", "server")),
        ]
        tls = f" ssl crt {certificate}" if certificate else ""
        for name, (port, options) in servers.items():
            lines += [
                f"listen {name}",
                f"bind 127.0.0.1:{self.ports[name]}" + " accept-proxy" * accept_proxy + tls,
                *rules,
                f"server router 127.0.0.1:{port} source {SOURCE} {options}",
            ]
        self._file.write_text("\n".join(lines) + "\n")

    def __enter__(self):
        self.process = subprocess.Popen([self.program, "-db", "-f", self._file])
        try:
            eventually(lambda: all(map(_listens, self.ports.values())))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
