"""A load of frames that were encoded beforehand, so that the broker is what is measured.

All deliveries of a load have one size. They are counted by bytes, and the last tag is checked.
"""

import itertools
import select
import time

from pika.spec import Basic, BasicProperties, Tx

from tests.support.amqp091 import BODY, Peer, content_frame, frame, method_frame

SECONDS = 1.5
_BODY = bytes(100)
_READ_BYTES = 1 << 20
_ACK_BYTES = 21
_WINDOW = 4000


def message(exchange: str, key: str, **properties: object) -> bytes:
    method = method_frame(Basic.Publish(exchange=exchange, routing_key=key))
    header = content_frame(len(_BODY), b"".join(BasicProperties(**properties).encode()))
    return method + header + frame(BODY, 1, _BODY)


def stream(
    publisher: Peer,
    consumer: Peer,
    queues: list[str],
    messages: list[bytes],
    copies: int = 1,
    prefetch: int = 1000,
) -> float:
    """Deliveries a second, confirmed and acknowledged. Each message reaches `copies` queues."""
    publisher.confirm()
    consumer.call(Basic.Qos(prefetch_count=prefetch))
    for number, queue in enumerate(queues):
        consumer.consume(queue, consumer_tag=f"{number:04}")
    # A delivery has a consumer tag and a delivery tag where a publish has a ticket.
    size = len(messages[0]) + 5 + 8 - 2
    step = _WINDOW // 4 // copies
    cycle = itertools.cycle(messages)
    batches = itertools.cycle(
        [b"".join(itertools.islice(cycle, step)) for _ in range(len(messages) // step or 1)]
    )
    sent = confirmed = received_bytes = acknowledged = 0
    confirms = tail = b""
    began = time.perf_counter()
    while (on := time.perf_counter() < began + SECONDS) or min(
        confirmed * copies, acknowledged
    ) < sent * copies:
        while on and sent * copies - min(confirmed * copies, acknowledged) < _WINDOW:
            publisher.socket.sendall(next(batches))
            sent += step
        readable = select.select([publisher.socket, consumer.socket], [], [], 30)[0]
        assert readable, "the broker has stalled"
        if publisher.socket in readable:
            confirms += _receive(publisher)
            whole = len(confirms) // _ACK_BYTES * _ACK_BYTES
            for at in range(0, whole, _ACK_BYTES):
                assert confirms[at + 7 : at + 11] == b"\0\x3c\0\x50", "a message was refused"
                confirmed = max(confirmed, int.from_bytes(confirms[at + 11 : at + 19]))
            confirms = confirms[whole:]
        if consumer.socket in readable:
            data = _receive(consumer)
            received_bytes += len(data)
            tail = (tail + data[-size:])[-size:]
            if received_bytes // size > acknowledged:
                acknowledged = received_bytes // size
                consumer.send(Basic.Ack(acknowledged, multiple=True))
    seconds = time.perf_counter() - began
    assert int.from_bytes(tail[16:24]) == acknowledged == sent * copies
    return acknowledged / seconds


def gets(peer: Peer, queue: str) -> float:
    """Round trips of basic.get a second, each with a message."""
    count, seconds, request = 0, 0.0, method_frame(Basic.Get(queue=queue, no_ack=True))
    while seconds < SECONDS:
        peer.socket.sendall(message("", queue) * 2000)
        peer.await_depth(2000, queue)
        began = time.perf_counter()
        for _ in range(2000):
            peer.socket.sendall(request)
            _receive_until(peer, _BODY + b"\xce")
        count, seconds = count + 2000, seconds + time.perf_counter() - began
    return count / seconds


def transactions(peer: Peer, queues: list[str]) -> float:
    """Commits a second, each of one persistent message for every queue."""
    peer.call(Tx.Select())
    request = b"".join(message("", queue, delivery_mode=2) for queue in queues)
    request += method_frame(Tx.Commit())
    answer, count, began = method_frame(Tx.CommitOk()), 0, time.perf_counter()
    while (seconds := time.perf_counter() - began) < SECONDS:
        peer.socket.sendall(request)
        _receive_until(peer, answer)
        count += 1
    assert peer.status(queues[-1]).message_count == count
    return count / seconds


def _receive(peer: Peer, most: int = _READ_BYTES) -> bytes:
    data: bytes = peer.socket.recv(most)
    assert data, "the broker hung up"
    return data


def _receive_until(peer: Peer, ending: bytes) -> None:
    data = b""
    while not data.endswith(ending):
        data += _receive(peer, 4096)
