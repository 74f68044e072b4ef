"""These habits are careless uses of MQTT and STOMP."""

from testbed import mqtt, stomp

from .scene import LAST, repeat, skim

_MOST_SIZE = 20 * 2**20
_WINDOW = 500


def publish_all(client, packets):
    """Send packets of QoS 1, a window at a time."""
    waiting = 0
    for data in packets:
        client.send(data)
        waiting += 1
        if waiting == _WINDOW:
            waiting = await_acknowledgements(client, waiting)
    await_acknowledgements(client, waiting)


def await_acknowledgements(client, count):
    for _ in range(count):
        assert client.expect(mqtt.PUBACK).reason < 0x80
    return 0


def fill(scene, topic, body, count):
    client = scene.connect_mqtt()
    ids = (number % _WINDOW + 1 for number in range(count))
    publish_all(client, (client.publish_packet(topic, body, 1, id=id) for id in ids))


def take(client, body, count):
    for _ in range(count):
        assert client.receive().payload == body
    assert client.pending() == []


def subscribe_and_never_read(scene):
    """Many subscribers of QoS 0 never read, while one of QoS 1 gets everything afterwards."""
    topic, deaf = scene.name(), scene.scaled(200)
    body, count = scene.draw_load(100, 2**20, most_count=100_000, copies=2)
    for _ in range(deaf):
        scene.connect_mqtt().subscribe(topic, qos=0)
    late = scene.connect_mqtt()
    late.subscribe(topic, qos=1)
    fill(scene, topic, body, count)
    take(late, body, count)


def stay_away(scene):
    """Persistent sessions collect messages while their clients are away, and one comes back."""
    topic, names = scene.name(), [scene.name() for _ in range(scene.scaled(100))]
    for name in names:
        client = scene.connect_mqtt(name, persistent=True)
        client.subscribe(topic, qos=1)
        client.cut()
    body, count = scene.draw_load(most_size=_MOST_SIZE, most_count=20_000, copies=2)
    fill(scene, topic, body, count)
    take(scene.connect_mqtt(names[0], persistent=True), body, count)


def never_acknowledge(scene):
    """A member of a share reads all that it is sent and then vanishes, so another gets it all."""
    topic = scene.name()
    hoarder, heir = scene.connect_mqtt(), scene.connect_mqtt(scene.name(), persistent=True)
    for member in (hoarder, heir):
        member.subscribe(f"$share/g/{topic}", qos=1)
    body, count = scene.draw_load(most_size=_MOST_SIZE, most_count=100_000, copies=2)
    fill(scene, topic, body, count)
    hoarder.pending()
    scene.linger()
    hoarder.cut()
    take(heir, body, count)


def retain_under_new_topics(scene):
    """Each message is retained under a topic of its own, and many ask for all and never read."""
    root, client = scene.name(), scene.connect_mqtt()
    body, count = scene.draw_load(16, 2**20, most_count=100_000, copies=3)

    def retain(payload):
        packets = (
            client.publish_packet(f"{root}/{number}", payload, 1, True, number % _WINDOW + 1)
            for number in range(count)
        )
        publish_all(client, packets)

    retain(body)
    for _ in range(scene.scaled(100)):
        scene.connect_mqtt().subscribe(f"{root}/#", qos=0)
    reader = scene.connect_mqtt()
    reader.subscribe(f"{root}/+", qos=1)
    take(reader, body, count)
    reader.disconnect()
    retain(b"")


def resubscribe_without_waiting(scene):
    """A client subscribes and unsubscribes again and again, and reads no answer."""
    client, filters = scene.connect_mqtt(), [f"{scene.name()}/+/#" for _ in range(20)]
    packets = mqtt.subscribe_packet(client.version, filters)
    packets += mqtt.unsubscribe_packet(client.version, filters)
    repeat(client.socket, packets, scene.scaled(5000))
    client.send(mqtt.subscribe_packet(client.version, filters[:1]))
    client.publish(filters[0].replace("+/#", "a"), LAST)
    skim(client.socket)


def share_one_identifier(scene):
    """Devices with the same client identifier and a will keep taking over from each other."""
    name, watcher = scene.name(), scene.connect_mqtt()
    watcher.subscribe(name, qos=1)
    will, count = {"topic": name, "payload": bytes(60_000), "qos": 1}, scene.scaled(1000)
    lasts = scene.pick(False, True)
    # So large a will is refused while other clients have used up the memory budget.
    devices = [scene.connect_mqtt(name, True, persistent=lasts, will=will) for _ in range(count)]
    scene.connect_mqtt(name).disconnect()
    take(watcher, will["payload"], sum(not device.connack.reason for device in devices))


def hoard_in_stomp(scene):
    """A subscriber without a prefetch count takes a whole queue, and settles it with one frame."""
    queue, (body, count) = scene.queue(), scene.draw_load(most_count=500_000, copies=2)
    destination, peer = f"/amq/queue/{queue}", scene.connect_stomp()
    frame = stomp.encode("SEND", body=body, destination=destination, content_length=len(body))
    repeat(peer.socket, frame, count)
    peer.call("SEND", body=LAST, destination=destination)
    peer.send("SUBSCRIBE", destination=destination, id=1, ack="client")
    for _ in range(count + 1):
        last = peer.next()
    scene.linger()
    ending = scene.pick("ACK", "NACK", "vanish")
    if ending != "vanish":
        peer.call("UNSUBSCRIBE", id=1)
        peer.call(ending, id=last.headers["ack"])
    peer.__exit__()
    scene.expect(queue, 0 if ending == "ACK" else count + 1)


HABITS = [
    subscribe_and_never_read,
    stay_away,
    never_acknowledge,
    retain_under_new_topics,
    resubscribe_without_waiting,
    share_one_identifier,
    hoard_in_stomp,
]
