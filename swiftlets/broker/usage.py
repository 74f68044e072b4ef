"""Counts connections and channels, and refuses those over a vhost's or a user's limit."""

from collections import Counter
from typing import Final

from parleymq.stacks.model.errors import LimitExceeded
from parleymq.swiftlets.auth.users import User
from parleymq.swiftlets.kernel.tenant_limits import MAX_CHANNELS, MAX_CONNECTIONS, is_reached
from parleymq.swiftlets.queues.hosts.host import HostObserver, VirtualHost
from parleymq.swiftlets.queues.queue import Queue

CHURN: Final = (
    *("connection_created", "connection_closed", "channel_created", "channel_closed"),
    *("queue_declared", "queue_created", "queue_deleted"),
)


class Usage(HostObserver):
    """The refusals are in RabbitMQ's words, which some clients look for."""

    def __init__(self) -> None:
        self._of_vhosts: Counter[str] = Counter()
        self._of_users: Counter[str] = Counter()
        self._channels: Counter[str] = Counter()
        self.churn = dict.fromkeys(CHURN, 0)
        """How often each of these has happened since the start."""

    def check_connection(self, host: VirtualHost, user: User) -> None:
        limits = host.options.limits
        if is_reached(limits, MAX_CONNECTIONS, self._of_vhosts[host.name]):
            raise LimitExceeded(
                f"access to vhost {host.name!r} refused for user {user.name!r}:"
                f" connection limit ({limits[MAX_CONNECTIONS]}) is reached"
            )
        if is_reached(user.limits, MAX_CONNECTIONS, self._of_users[user.name]):
            raise LimitExceeded(
                f"connection refused for user {user.name!r}:"
                f" user connection limit ({user.limits[MAX_CONNECTIONS]}) is reached"
            )

    def check_channel(self, user: User) -> None:
        if is_reached(user.limits, MAX_CHANNELS, self._channels[user.name]):
            raise LimitExceeded(
                f"number of channels opened for user {user.name!r} has reached the maximum"
                f" allowed user limit of ({user.limits[MAX_CHANNELS]})"
            )

    def count_connections(self, vhost: str, user: str, change: int) -> None:
        _count(self._of_vhosts, vhost, change)
        _count(self._of_users, user, change)
        self.churn["connection_created" if change > 0 else "connection_closed"] += abs(change)

    def count_channels(self, user: str, change: int) -> None:
        _count(self._channels, user, change)
        self.churn["channel_created" if change > 0 else "channel_closed"] += abs(change)

    def queue_added(self, host: VirtualHost, queue: Queue) -> None:
        self.churn["queue_created"] += 1

    def queue_deleted(self, host: VirtualHost, queue: Queue) -> None:
        self.churn["queue_deleted"] += 1


def _count(counts: Counter[str], name: str, change: int) -> None:
    counts[name] += change
    if not counts[name]:
        del counts[name]
