"""Checks what one client's user may do in its virtual host, by RabbitMQ's rules."""

from typing import Final

from parleymq.stacks.model.destination import TOPIC_EXCHANGE, Destination
from parleymq.stacks.model.errors import AccessRefused
from parleymq.swiftlets.auth.principal import Principal
from parleymq.swiftlets.auth.users import EVERYTHING
from parleymq.swiftlets.queues.hosts.host import VirtualHost

from .names import DEFAULT_EXCHANGE_NAME, REMOTE_EXCHANGE, SUBSCRIPTION_PREFIX

CONFIGURE: Final = "configure"
WRITE: Final = "write"
READ: Final = "read"
_BACKLOGS: Final = {"amq.backlog.": DEFAULT_EXCHANGE_NAME, "amq.topic-backlog.": TOPIC_EXCHANGE}


class Permissions:
    """Each `require` method raises AccessRefused if the user lacks the right."""

    def __init__(self, host: VirtualHost, principal: Principal) -> None:
        self.principal = principal
        self.rights = principal.rights(host.name)
        self._host = host

    def use(self, principal: Principal) -> None:
        """Check with this principal's rights from now on."""
        self.principal, self.rights = principal, principal.rights(self._host.name)

    def refresh(self) -> bool:
        """Take the user's present rights. Return False instead if one may have been lost."""
        principal = self.principal.current()
        kept = (self.rights.permission, EVERYTHING)
        if principal is None or principal.user.permission(self._host.name) not in kept:
            return False
        self.use(principal)
        return True

    def require(self, right: str, kind: str, name: str) -> None:
        if not self.rights.allows(right, name or DEFAULT_EXCHANGE_NAME):
            label = self._host.label(kind, name or DEFAULT_EXCHANGE_NAME)
            user = self.principal.name
            raise AccessRefused(f"{right} access to {label} refused for user {user!r}")
        if exchange := also_needed(right, kind, name):
            self.require(right, "exchange", exchange)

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
        if exchange == REMOTE_EXCHANGE:
            if isinstance(key, str) and not self.rights.allows(WRITE, DEFAULT_EXCHANGE_NAME):
                self.require(WRITE, "queue", Destination.parse(key).name)
            else:
                self.require(WRITE, "exchange", DEFAULT_EXCHANGE_NAME)


def also_needed(right: str, kind: str, name: str) -> str | None:
    """Return the exchange on which the right is needed too, for a queue that the router has named.

    A pattern can match such a name by chance, and the queue holds what was sent to other names.
    """
    if kind != "queue":
        return None
    if name.startswith(SUBSCRIPTION_PREFIX):
        return None if right == CONFIGURE else TOPIC_EXCHANGE
    return next((also for prefix, also in _BACKLOGS.items() if name.startswith(prefix)), None)
