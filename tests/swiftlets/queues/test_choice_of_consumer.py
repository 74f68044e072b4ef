"""Which of a queue's consumers gets a message."""

import collections

from pika.spec import Basic


def test_a_single_active_consumer_gives_way_once_it_has_settled_all(peer):
    peer.queue("q", {"x-single-active-consumer": True})
    low = peer.consume()
    peer.publish(b"1")
    first = peer.next()
    high = peer.consume(arguments={"x-priority": 5})
    peer.publish(b"2")
    assert peer.status().message_count == 1
    peer.send(Basic.Ack(first.tag))
    second = peer.next()
    assert (first.method.consumer_tag, second.method.consumer_tag) == (low, high)
    peer.call(Basic.Cancel(high))
    peer.publish(b"3")
    assert peer.next().method.consumer_tag == low


def test_a_crowd_takes_turns_and_each_comes_back_when_it_has_room(peer):
    peer.queue()
    peer.call(Basic.Qos(prefetch_count=1))
    tags = [peer.consume() for _ in range(40)]
    peer.fill(*[b""] * 200)
    counts = collections.Counter()
    for turn in range(5):
        events = [peer.next() for _ in tags]
        counts.update(event.method.consumer_tag for event in events)
        if turn == 4:
            peer.call(Basic.Cancel(tags[7]))
        peer.send(Basic.Ack(events[-1].tag, multiple=True))
    assert counts == dict.fromkeys(tags, 5)
    peer.fill(*[b""] * 40)
    assert {peer.next().method.consumer_tag for _ in range(39)} == set(tags) - {tags[7]}
