"""Checks what one client's user may do in its virtual host, by RabbitMQ's rules."""

from typing import Final

from parleymq.stacks.model.destination import TOPIC_EXCHANGE, Destination
from parleymq.stacks.model.errors import AccessRefused
from parleymq.swiftlets.auth.principal import Principal, Rights
from parleymq.swiftlets.auth.topic_permissions import matches_any
from parleymq.swiftlets.queues.hosts.host import VirtualHost

from .key_guard import KeyGuard, routes_by_topic, topic_refusal
from .names import DEFAULT_EXCHANGE_NAME, REMOTE_EXCHANGE, SUBSCRIPTION_PREFIX

CONFIGURE: Final = "configure"
WRITE: Final = "write"
READ: Final = "read"
_MAX_GUARDS: Final = 16
_BACKLOGS: Final = {"amq.backlog.": DEFAULT_EXCHANGE_NAME, "amq.topic-backlog.": TOPIC_EXCHANGE}


class Permissions:
    """Each `require` method raises AccessRefused if the user lacks the right."""

    __slots__ = ("_guards", "_host", "principal", "rights")

    def __init__(self, host: VirtualHost, principal: Principal) -> None:
        self.principal = principal
        self.rights = principal.rights(host.name)
        self._host = host
        self._guards: dict[tuple[str, tuple[str, ...]], KeyGuard] | None = None

    def use(self, principal: Principal) -> None:
        """Check with this principal's rights from now on."""
        self.principal, self.rights = principal, principal.rights(self._host.name)

    def refresh(self) -> bool:
        """Take the user's present rights. Return False instead if one may have been lost."""
        principal = self.principal.current()
        if principal is None or principal.user.permission(self._host.name) is None:
            return False
        if not principal.rights(self._host.name).include(self.rights):
            return False
        self.use(principal)
        return True

    def require(self, right: str, kind: str, name: str) -> None:
        require(self.rights, self._host, right, kind, name or DEFAULT_EXCHANGE_NAME)

    def require_topic(self, right: str, exchange: str, key: str | None) -> None:
        """Require the right to a routing key on an exchange. None stands for every key."""
        _require_topic(self.rights, self._host, right, exchange, key)

    def require_binding_source(self, exchange: str, key: str) -> None:
        """Require the right to be given an exchange's messages by a binding with this key."""
        self.require(READ, "exchange", exchange)
        self.require_topic(READ, exchange, key)

    def key_guard(self, exchange: str) -> KeyGuard | None:
        """Return what checks the keys that are published to an exchange, if they are limited."""
        if (patterns := self.rights.key_patterns(WRITE, exchange)) is None:
            return None
        if self._guards is None:
            self._guards = {}
        if (exchange, patterns) not in self._guards:
            if len(self._guards) >= _MAX_GUARDS:
                self._guards.clear()
            label = self._host.label("exchange", exchange)
            self._guards[exchange, patterns] = KeyGuard(patterns, label, self.principal.name)
        return self._guards[exchange, patterns]

    def require_queue_write(self, name: str) -> None:
        """The right to write to the default exchange covers every queue, as in RabbitMQ."""
        queue = self._host.queues.get(name)
        is_reply = queue is not None and queue.metadata.temporary
        if not is_reply and not self.rights.allows(WRITE, DEFAULT_EXCHANGE_NAME):
            self.require(WRITE, "queue", name)

    def require_onward(self, exchange: str, key: object = None) -> None:
        """Require the right to write to an exchange to which the router will forward messages.

        That is a dead-letter, alternate or bound exchange. No right is checked when it forwards.
        """
        self.require(WRITE, "exchange", exchange)
        self.require_topic(WRITE, exchange, key if isinstance(key, str) else None)
        if exchange == REMOTE_EXCHANGE:
            if isinstance(key, str) and not self.rights.allows(WRITE, DEFAULT_EXCHANGE_NAME):
                self.require(WRITE, "queue", Destination.parse(key).name)
            else:
                self.require(WRITE, "exchange", DEFAULT_EXCHANGE_NAME)


def require(rights: Rights, host: VirtualHost, right: str, kind: str, name: str) -> None:
    """Raise AccessRefused unless the rights cover the queue, exchange or other name."""
    if not rights.allows(right, name):
        user = rights.user.name
        raise AccessRefused(f"{right} access to {host.label(kind, name)} refused for user {user!r}")
    if exchange := _also_needed(right, kind, name):
        require(rights, host, right, "exchange", exchange)
        for each in (WRITE, READ) if right == CONFIGURE else (right,):
            _require_topic(rights, host, each, exchange, None)


def _require_topic(
    rights: Rights, host: VirtualHost, right: str, name: str, key: str | None
) -> None:
    """An exchange that does not exist yet may become a topic exchange, and so counts as one."""
    patterns, exchange = rights.key_patterns(right, name), host.exchanges.get(name)
    if patterns is None or (exchange is not None and not routes_by_topic(exchange)):
        return
    if key is None or not matches_any(patterns, key):
        label = host.label("exchange", name)
        raise topic_refusal(right, "#" if key is None else key, label, rights.user.name)


def _also_needed(right: str, kind: str, name: str) -> str | None:
    """Return the exchange on which the right is needed too, for a queue that the router has named.

    A pattern can match such a name by chance, and the queue holds what was sent to other names.
    """
    if kind != "queue":
        return None
    if name.startswith(SUBSCRIPTION_PREFIX):
        return None if right == CONFIGURE else TOPIC_EXCHANGE
    return next((also for prefix, also in _BACKLOGS.items() if name.startswith(prefix)), None)
