"""This module runs a RabbitMQ cluster on loopback, whose queues are quorum queues."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from testbed.rabbitmq import RabbitMQ


class _ClusterNode(RabbitMQ):
    def __init__(self, folder: Path, name: str, first: RabbitMQ | None) -> None:
        super().__init__(folder / name, config="default_queue_type = quorum")
        self.name = f"{name}@localhost"
        if first is not None:
            # Nodes find each other through one port mapper, and trust each other by one cookie.
            self._epmd_port = first._epmd_port
            self.folder.mkdir(parents=True)
            cookie = self.folder / ".erlang.cookie"
            cookie.write_text(first._cookie())
            cookie.chmod(0o400)

    def _environment(self) -> dict[str, str]:
        return super()._environment() | {"RABBITMQ_NODENAME": self.name}


@contextlib.contextmanager
def rabbitmq_cluster(folder: Path, count: int) -> Iterator[RabbitMQ]:
    """Start a cluster of `count` nodes, and yield the first node."""
    with contextlib.ExitStack() as nodes:
        first = nodes.enter_context(_ClusterNode(folder, "node0", None))
        for number in range(1, count):
            nodes.enter_context(_ClusterNode(folder, f"node{number}", first)).ctl(
                "join_cluster", first.name
            )
        yield first
