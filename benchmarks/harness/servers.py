"""This module holds the servers of one run. Each starts when it is first asked for."""

import contextlib
import functools
import resource
import tempfile
from pathlib import Path

import attrs
import trustme

from benchmarks.generator.load import BrokerPorts
from testbed.ports import free_ports
from testbed.processes import RouterProcess
from testbed.rabbitmq import RabbitMQ


class Bench(contextlib.ExitStack):
    """A bench owns the servers and folders of a run, and stops or deletes them when it ends."""

    def __init__(self, with_peer: bool, seed: int = 0) -> None:
        super().__init__()
        self.with_peer = with_peer
        self.seed = seed
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    @functools.cached_property
    def router(self) -> RouterProcess:
        """All benchmarks share this router, and must leave its queues empty.

        It has the default settings and a TLS certificate.
        """
        certificate = {"PARLEYMQ_NET_TLS_CERTIFICATE": str(self._certificates / "server.pem")}
        return self.enter_context(RouterProcess(self.folder(), env=certificate))

    @functools.cached_property
    def rabbitmq(self) -> RabbitMQ | None:
        """All benchmarks share this RabbitMQ, which has the shovel plugin.

        It is None in a run without a peer.
        """
        if not self.with_peer:
            return None
        config = f"""
            listeners.ssl.1 = 127.0.0.1:{self._peer_tls_port}
            ssl_options.certfile = {self._certificates / "server.pem"}
            ssl_options.keyfile = {self._certificates / "server.pem"}
        """
        config = "\n".join(map(str.strip, config.splitlines()))
        return self.enter_context(RabbitMQ(self.folder(), ["shovel"], config))

    @property
    def ports(self) -> BrokerPorts:
        return BrokerPorts(self.router.port, self.router.port, self._certificates / "authority.pem")

    @property
    def peer_ports(self) -> BrokerPorts | None:
        if self.rabbitmq is None:
            return None
        return attrs.evolve(self.ports, port=self.rabbitmq.port, tls_port=self._peer_tls_port)

    def new_router(self, *arguments: str) -> RouterProcess:
        """Return a router that `with` starts. The arguments are those of `parleymq serve`."""
        return RouterProcess(self.folder(), *arguments)

    def folder(self) -> Path:
        """Return a new, empty folder. Set TMPDIR to choose the disk that is measured."""
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="parleymq-bench-")))

    @functools.cached_property
    def _peer_tls_port(self) -> int:
        return int(free_ports(1)[0])

    @functools.cached_property
    def _certificates(self) -> Path:
        folder, authority = self.folder(), trustme.CA()
        authority.cert_pem.write_to_path(folder / "authority.pem")
        server = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
        server.write_to_path(folder / "server.pem")
        return folder
