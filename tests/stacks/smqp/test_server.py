"""A client that breaks the protocol is told why, and only its own connection ends."""

import pytest

import parleymq
from parleymq.stacks.model.errors import ProtocolError
from parleymq.stacks.model.message import NATIVE, NOWHERE, Message
from parleymq.stacks.smqp.engine import features
from testbed.proxy import Proxy
from testbed.stacks import VERSIONS, versions_with
from testbed.waiting import eventually
from tests.support.clients import PATIENCE, waiting

MESSAGE = Message(NATIVE, b"", b"stray", NOWHERE)
MISTAKES = {
    "there is no producer 999": lambda writer, _: writer.publish(999, 1, MESSAGE, 0),
    "sequence 5, not 1": lambda writer, producer: writer.publish(producer, 5, MESSAGE, 0),
    "there is no session 999": lambda writer, _: writer.send("commit", {"id": 9, "session": 999}),
    "already open": lambda writer, number: writer.send("open_producer", {"producer": number}),
    "out of place": lambda writer, _: writer.send("response", {}),
    "other direction": lambda writer, _: writer.send("confirm", {}),
}


@pytest.mark.parametrize("version", VERSIONS)
def test_a_mistake_ends_that_connection_for_good(router, session, version):
    for words, mistake in MISTAKES.items():
        with parleymq.connect(router.url, version=version) as connection:
            own = connection.session()
            producer, consumer = own.producer("orders"), own.consumer("idle")
            with connection._driver.lock:
                mistake(connection._core.conversation.writer(), producer._core.number)
            with pytest.raises(ProtocolError, match=words):
                consumer.receive(PATIENCE)
    assert waiting(session, "orders") == []


@pytest.mark.parametrize("version", versions_with(features.RECONNECT))
def test_an_attempt_with_a_spent_epoch_is_refused(router, caplog, version):
    with Proxy(router.port) as proxy, parleymq.connect(proxy.url, version=version) as connection:
        session = connection.session()
        with connection._driver.lock:
            connection._core.conversation._epoch = 0
        proxy.cut()
        session.send("orders", "by the attempt after that one")
        eventually(lambda: "the client has made a later connection" in caplog.text)
        assert len(proxy.conversations) == 3
