"""Methods that are sent together take effect, and are answered, in their order."""

from pika.spec import Basic, Queue, Tx

from testbed.amqp091 import content_frame, method_frame, refusal_of


def test_a_get_is_not_overtaken_while_an_answer_waits_for_the_disk(peer):
    peer.publish(b"first", peer.queue())
    peer.await_depth(1)
    methods = Queue.Declare(queue="q", durable=True), Basic.Get(queue="q"), Queue.Purge(queue="q")
    peer.socket.sendall(b"".join(map(method_frame, methods)))
    _, got, purged = peer.read(), peer.read(), peer.read()
    assert (got.body, purged.method.message_count) == (b"first", 0)


def test_a_commit_is_answered_before_a_later_error_closes_its_channel(ours):
    ours.queue()
    ours.call(Tx.Select())
    ours.publish(b"kept", delivery_mode=2)
    wrong = method_frame(Basic.Publish(exchange="missing")) + content_frame(0)
    ours.socket.sendall(method_frame(Tx.Commit()) + wrong)
    assert isinstance(ours.read().method, Tx.CommitOk)
    assert refusal_of(ours.read) == ("channel", 404)
    assert ours.drain() == [b"kept"]
