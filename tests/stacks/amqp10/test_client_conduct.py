"""The client's end against scripted brokers, which do what neither real one does."""

import pytest

from parleymq.stacks.amqp10 import performatives
from parleymq.stacks.amqp10.client import ClientEnd
from parleymq.stacks.amqp10.performatives import make
from parleymq.stacks.model.errors import LimitExceeded
from parleymq.stacks.model.formats.amqp10.payload import parse_message
from parleymq.stacks.model.message import address_of
from parleymq.stacks.model.ports.remote import Credentials, RemoteEvents, Terminus
from parleymq.stacks.model.ports.wire import Wire
from testbed.amqp10 import ACCEPTED, AMQP, SASL, frame, message

WINDOWS = {"next_outgoing_id": 0, "incoming_window": 99, "outgoing_window": 99}


class QuietWire(Wire):
    def wrote(self):
        pass

    def established(self, beat_ms, silence_ms):
        pass

    def close(self, problem=""):
        pass


def written(client):
    data, frames = b"".join(client.wire.out.take()), []
    while data:
        size = 8 if data.startswith(b"AMQP") else int.from_bytes(data[:4])
        frames += [performatives.decode(data, 8, size)[0]] if size > 8 else []
        data = data[size:]
    return frames


def opened(**fields):
    credentials = Credentials(user="guest", password="guest")
    client = ClientEnd(QuietWire("broker", True), credentials, RemoteEvents())
    login = frame("sasl-mechanisms", sasl_server_mechanisms=["PLAIN"])
    client.feed(SASL + login + frame("sasl-outcome", code=0))
    client.feed(AMQP + frame("open", container_id="broker", **fields))
    return client


def publishing(terminus, **beginning):
    client = opened()
    client.feed(frame("begin", remote_channel=0, **WINDOWS, **beginning))
    client.open_sender(terminus)
    name = written(client)[-1]["name"]
    client.feed(frame("attach", name=name, handle=0, role=True, target=make("target")))
    client.feed(frame("flow", handle=0, delivery_count=0, link_credit=9, **WINDOWS))
    return client


def publish(client, key):
    client.publish(parse_message(message(b"x"), address_of("", key), 0))


def test_it_settles_for_a_broker_that_settles_second():
    client = publishing(Terminus(queue="q"))
    publish(client, "")
    client.feed(frame("disposition", role=True, first=0, state=ACCEPTED))
    assert written(client)[-1] == make("disposition", role=False, first=0, settled=True)


def test_it_stays_within_the_brokers_handles():
    client = publishing(Terminus(exchange="x"), handle_max=1)
    publish(client, "another key")
    assert [(f.name, f["handle"]) for f in written(client)] == [("detach", 1), ("attach", 1)]


def test_it_stays_within_the_brokers_channels():
    with pytest.raises(LimitExceeded, match="second session"):
        opened(channel_max=0).inspect("q")


def test_it_answers_the_close_that_refuses_it():
    client = opened(properties={"amqp:connection-establishment-failed": True})
    client.feed(frame("close"))
    assert written(client)[-1].name == "close"
