import pytest

import parleymq
from testbed.proxy import Proxy
from tests.support.raw_client import RawClient


def test_a_silent_client_is_ended_and_its_message_goes_back(router, session, caplog):
    session.producer("orders").send("one")
    with RawClient(router.port) as client:
        client.log_in(heartbeat_ms=400)
        client.ask("open_session", session=1)
        client.ask("open_consumer", session=1, consumer=1, destination="orders")
        client.send("credit", consumer=1, count=1, bytes=1000)
        client.expect("deliver")
        client.expect("heartbeat")
        message = session.consumer("orders").receive(30)
    assert (message.body, message.redelivered) == ("one", True)
    assert "no heartbeat for 800 ms" in caplog.text


def test_an_idle_client_beats_and_notices_a_silent_router():
    with (
        parleymq.Router(net_heartbeat_ms=500) as router,
        Proxy(router.port) as proxy,
        parleymq.connect(proxy.url, reconnect=False) as connection,
    ):
        consumer = connection.session().consumer("orders")
        assert consumer.receive(1.5) is None
        proxy.stall()
        with pytest.raises(parleymq.ConnectionLost, match="no heartbeat for 1000 ms"):
            consumer.receive(30)
