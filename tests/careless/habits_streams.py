"""These habits are careless uses of streams."""

from pika.spec import Tx

from parleymq.stacks.stream.engine.codec import encode
from testbed import stream

from .scene import repeat

STREAM = {"x-queue-type": "stream"}


def filled_stream(scene, **limits):
    """A message takes more room in a stream than in a queue."""
    name, (body, count) = scene.queue(STREAM), scene.draw_load(copies=3, **limits)
    scene.fill(name, body, count)
    scene.expect(name, count)
    return name, count


def subscribe(peer, name, number=0):
    peer.ok("subscribe", subscription=number, stream=name, start=stream.FIRST, credit=2**15 - 1)


def replay(scene, name, count):
    peer, offset = scene.connect_stream(), 0
    subscribe(peer, name)
    while offset < count:
        chunk = peer.expect("deliver")
        assert chunk["offset"] == offset
        offset += chunk["records"]
        peer.send("credit", credit=1)
    assert offset == count


def replay_and_never_read(scene):
    """Many consumers ask for a whole stream at once and never read, while one does."""
    name, count = filled_stream(scene, least_size=100)
    fields = {"correlation": 1, "stream": name, "start": stream.FIRST, "credit": 2**15 - 1}
    frames = b"".join(encode("subscribe", fields | {"subscription": n}) for n in range(20))
    for _ in range(scene.scaled(200)):
        scene.connect_stream().socket.sendall(frames)
    replay(scene, name, count)


def seek_and_leave(scene):
    """A consumer subscribes and unsubscribes again and again, and waits for neither."""
    name, count = filled_stream(scene)
    fields = {"correlation": 1, "stream": name, "start": stream.FIRST, "credit": 1}
    frames = encode("subscribe", fields) + encode("unsubscribe", {"correlation": 2})
    repeat(scene.connect_stream().socket, frames, scene.scaled(20_000))
    replay(scene, name, count)


def fan_out_to_streams(scene):
    """Each message goes to many streams, and each of them keeps its own copy."""
    exchange, streams = scene.exchange("fanout"), scene.scaled(1000)
    names = scene.queues(streams, STREAM, exchange)
    body, count = scene.draw_load(copies=3 * streams, most_count=2000)
    scene.fill("", body, count, exchange)
    for name in (names[0], names[-1]):
        scene.expect(name, count)
        replay(scene, name, count)


def outrun_retention(scene):
    """Far more passes through a short stream than it keeps, and its consumer never reads."""
    most = scene.pick(0, 1000, 2**20)
    name = scene.queue(STREAM | {"x-max-length-bytes": most})
    subscribe(scene.connect_stream(), name)
    body, count = scene.draw_load(most_size=2**20, most_count=400_000, copies=3)
    scene.fill(name, body, count)
    scene.fill(name, body, 1)
    scene.linger()
    kept = scene.peer.status(name).message_count
    assert 0 < (kept - 1) * len(body) + 1 <= 2 * most + 2**20


def store_every_offset(scene):
    """Consumers store an offset for each message, under ever new names."""
    name, peer, count = scene.queue(STREAM), scene.connect_stream(), scene.scaled(8000)
    for turn in range(10):
        fields = [{"reference": f"{n:200}", "stream": name, "offset": turn} for n in range(count)]
        peer.socket.sendall(b"".join(encode("store_offset", each) for each in fields))
    assert peer.ok("query_offset", reference=f"{count - 1:200}", stream=name)["offset"] == 9


def commit_to_a_stream(scene):
    name, (body, count) = scene.queue(STREAM), scene.draw_load(most_count=400_000, copies=5)
    publisher = scene.connect_091()
    publisher.call(Tx.Select())
    scene.fill(name, body, count, peer=publisher)
    publisher.call(Tx.Commit())
    replay(scene, name, count)


HABITS = [
    replay_and_never_read,
    seek_and_leave,
    fan_out_to_streams,
    outrun_retention,
    store_every_offset,
    commit_to_a_stream,
]
