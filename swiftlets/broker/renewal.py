"""Renews an open client's token or password, and ends the consumers that it no longer allows."""

from collections.abc import Callable

from parleymq.stacks.model.destination import TOPIC_EXCHANGE
from parleymq.stacks.model.errors import AccessRefused, ParleyError
from parleymq.stacks.model.ports.wire import Wire
from parleymq.stacks.model.replies import TEMPORARY_PREFIX
from parleymq.swiftlets.auth.logins import Authenticator
from parleymq.swiftlets.auth.principal import Principal
from parleymq.swiftlets.queues.queue import Queue

from .client import BrokerClient
from .permissions import READ


def renew(
    authenticator: Authenticator,
    wire: Wire,
    client: BrokerClient,
    secret: bytes,
    done: Callable[[ParleyError | None], None],
) -> None:
    def checked(principal: Principal | None, reason: str) -> None:
        wire.resume()
        if client.closed:
            return
        if principal is not None and principal.user.permission(client.vhost) is None:
            principal, reason = None, f"it gives no access to vhost {client.vhost!r}"
        if principal is None:
            done(AccessRefused(f"the new secret of user {client.user!r} is refused: {reason}"))
        else:
            _change_principal(client, principal)
            done(None)

    wire.pause()
    authenticator.renew(wire, client.user, secret.decode(errors="replace"), checked)


def _change_principal(client: BrokerClient, principal: Principal) -> None:
    before = client.permissions.rights
    client.permissions.use(principal)
    if client.permissions.rights.include(before):
        return
    for subscription in [each for each in client.open_subscriptions() if each.attached]:
        try:
            if queue := client.host.queues.get(subscription.queue_name):
                _require_reading(client, queue)
        except AccessRefused as error:
            subscription.end(error)


def _require_reading(client: BrokerClient, queue: Queue) -> None:
    """Require what it took to begin consuming: a queue, a topic, or a temporary's bindings."""
    permissions, topic = client.permissions, queue.metadata.subscription
    if queue.metadata.temporary:
        for binding in client.host.bindings_to(queue):
            permissions.require_binding_source(binding.command.source, binding.command.key)
    elif topic is None or topic.user != client.user:
        permissions.require(READ, "queue", queue.name)
    elif not topic.pattern.startswith(TEMPORARY_PREFIX):
        permissions.require_binding_source(TOPIC_EXCHANGE, topic.pattern)
