"""An administrator acts as a client where the rules are the same, so they are written once."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from parleymq.swiftlets.auth.principal import Principal
from parleymq.swiftlets.broker.client import BrokerClient
from parleymq.swiftlets.broker.permissions import READ
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.mgmt.call import Call


@contextlib.contextmanager
def as_client(call: Call) -> Iterator[BrokerClient]:
    user = attrs.evolve(call.user, permissions={call.vhost: call.rights().permission})
    client = call.kernel.get(BrokerSwiftlet).open_client(
        call.host, Principal(user), abort=lambda error: None
    )
    try:
        yield client
    finally:
        client.close()


def require_redirection(call: Call, rules: Mapping[str, Any]) -> None:
    """Require the right to publish where these policy keys send dead or unroutable messages."""
    with as_client(call) as client:
        if (exchange := rules.get("dead-letter-exchange")) is not None:
            client.permissions.require_onward(exchange, rules.get("dead-letter-routing-key"))
        if (exchange := rules.get("alternate-exchange")) is not None:
            client.permissions.require_onward(exchange)
            # The alternate exchange would be given messages of every key.
            for name in () if call.has_tag() else call.user.narrowed_exchanges(call.vhost):
                client.permissions.require_topic(READ, name, None)
