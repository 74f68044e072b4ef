"""An administrator acts as a client where the rules are the same, so they are written once."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from parleymq.swiftlets.auth.principal import Principal
from parleymq.swiftlets.auth.users import User
from parleymq.swiftlets.broker.client import BrokerClient
from parleymq.swiftlets.broker.names import REMOTE_EXCHANGE
from parleymq.swiftlets.broker.permissions import READ, WRITE
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.mgmt.call import Call


@contextlib.contextmanager
def as_client(call: Call) -> Iterator[BrokerClient]:
    user = call.user
    if call.has_tag():
        # Scopes leave out every key that they do not name, which must not bind an administrator.
        topics = user.topic_permissions
        user = User(name=user.name, verifier=None, tags=user.tags, topic_permissions=topics)
    user = attrs.evolve(user, permissions={call.vhost: call.rights().permission})
    client = call.kernel.get(BrokerSwiftlet).open_client(
        call.host, Principal(user), abort=lambda error: None
    )
    try:
        yield client
    finally:
        client.close()


def require_redirection(call: Call, rules: Mapping[str, Any]) -> None:
    """Require the right to publish where these policy keys send dead or unroutable messages."""
    key = rules.get("dead-letter-routing-key")
    with as_client(call) as client:
        permissions = client.permissions
        if (exchange := rules.get("dead-letter-exchange")) is not None:
            permissions.require_onward(exchange, key)
        elif key is not None:
            # A policy or an argument can later join the key to any exchange.
            for name in _narrowed(call, WRITE):
                permissions.require_topic(WRITE, name, key)
            if permissions.rights.allows(WRITE, REMOTE_EXCHANGE):
                permissions.require_onward(REMOTE_EXCHANGE, key)
        if (exchange := rules.get("alternate-exchange")) is not None:
            permissions.require_onward(exchange)
            # The alternate exchange would be given messages of every key.
            for name in _narrowed(call, READ):
                permissions.require_topic(READ, name, None)


def _narrowed(call: Call, right: str) -> list[str]:
    return [] if call.has_tag() else call.user.narrowed_exchanges(call.vhost, right)
