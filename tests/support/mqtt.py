"""Fixtures for the tests of MQTT."""

import contextlib

import pytest

from parleymq.swiftlets.mqtt.swiftlet import MqttSwiftlet
from testbed import mqtt

EVERY_VERSION = pytest.mark.parametrize("version", mqtt.VERSIONS)


@pytest.fixture
def dial():
    """Connects clients to a router or a port, and closes them after the test."""
    with contextlib.ExitStack() as clients:

        def connect(to, *arguments, **options):
            port = getattr(to, "port", to)
            return clients.enter_context(mqtt.connect(port, *arguments, **options))

        yield connect


def ask(router, operation, *arguments):
    """Call an operation of an embedded router's MQTT Swiftlet. An iterator comes back as a list."""

    def call(kernel):
        result = getattr(kernel.get(MqttSwiftlet), operation)(*arguments)
        return list(result) if hasattr(result, "__next__") else result

    return router.call(call)


def bodies(packets):
    return [each.payload for each in packets]
