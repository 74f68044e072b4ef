import pytest

from parleymq.negotiation import Answer
from parleymq.stacks.jndi.engine.client import NamingClient
from parleymq.stacks.kit import carried
from parleymq.stacks.model.errors import ParleyError
from testbed.stacks import REGISTRY

STACKS = REGISTRY.stacks("jndi")


@pytest.mark.parametrize(
    ("operation", "name", "fields", "words"),
    [
        ("lookup", "ok", {}, "no answer to lookup"),
        ("lookup", "container", {"entries": [[750]]}, "int, str"),
        ("lookup", "container", {"options": {"heartbeat": "x"}}, "heartbeat must be"),
        ("bindings", "listed", {"bindings": [None]}, "str, str, str, dict"),
        ("bindings", "listed", {"more": True}, "does not move on"),
    ],
)
def test_a_wrong_reply_is_an_error_in_words(operation, name, fields, words):
    exchange = getattr(NamingClient(STACKS, STACKS), operation)("name")
    next(exchange)
    exchange.send(Answer(STACKS[-1].version).encode())
    with pytest.raises(ParleyError, match=words):
        exchange.send(carried.pack(STACKS[-1], name, fields))
