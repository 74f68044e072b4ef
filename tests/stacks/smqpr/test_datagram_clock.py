import types

from parleymq.stacks.smqpr.engine.datagrams import DatagramQueue


def test_a_waiting_datagram_ages_by_the_monotonic_clock():
    clocks, sent = {"wall": 0, "monotonic": 0}, []
    wire = types.SimpleNamespace(
        congested=True, now_ms=lambda: clocks["wall"], monotonic_ms=lambda: clocks["monotonic"]
    )
    link = types.SimpleNamespace(wire=wire, send=lambda name, fields: sent.append(fields["ttl_ms"]))
    queue = DatagramQueue(link)
    for ttl_ms in (200, 10_000):
        queue.add({"payload": b"", "service": "mgmt", "origin": "oslo", "ttl_ms": ttl_ms})
    clocks.update(wall=3_600_000, monotonic=300)
    wire.congested = False
    queue.pump()
    assert sent == [9700]
