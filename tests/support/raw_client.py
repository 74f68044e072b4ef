"""The conformance kit's raw client, on the newest stack unless a test gives another."""

from parleymq.testing.conformance import raw_client
from parleymq.testing.conformance.raw_client import persistent as persistent
from testbed.stacks import CLIENT_STACKS


class RawClient(raw_client.RawClient):
    def __init__(self, port, stack=CLIENT_STACKS[-1], now_ms=0):
        super().__init__(port, stack, now_ms)
