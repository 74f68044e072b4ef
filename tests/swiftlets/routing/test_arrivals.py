import threading

from parleymq.swiftlets.store.swiftlet import StoreSwiftlet


def test_a_forwarded_message_is_written_before_a_consumer_sees_it(network):
    """Otherwise, after a kill, the neighbour's second copy would pass for a first delivery."""
    network.chain(a=0, b=0)
    consumer, producer = network.session("b").consumer("q", prefetch=9), network.session("a")
    storage, disk_answers = network.routers["b"].kernel.get(StoreSwiftlet), threading.Event()
    sync = storage.disk.sync
    storage.disk.sync = lambda file: disk_answers.wait(30) and sync(file)
    try:
        for body in range(3):
            producer.send("q@b", body)
            assert consumer.receive(30).body == body
            assert network.routers["b"].call(lambda _: storage.store.commit.size()) == 0
    finally:
        disk_answers.set()
