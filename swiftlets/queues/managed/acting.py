"""An administrator acts as a client where the rules are the same, so they are written once."""

import contextlib
from collections.abc import Iterator

from parleymq.swiftlets.jms.client import JmsClient
from parleymq.swiftlets.jms.swiftlet import JmsSwiftlet
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.queues.client import CoreClient, Visitor


@contextlib.contextmanager
def as_client(call: Call) -> Iterator[CoreClient]:
    visitor = Visitor(user=call.user.name, rights=call.rights(), wire=None, abort=lambda _: None)
    client = JmsClient(call.host, visitor, call.kernel.get(JmsSwiftlet).services)
    try:
        yield client
    finally:
        client.close()
