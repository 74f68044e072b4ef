"""These helpers capture real clients' traffic with a router, and run the trace viewer on it."""

import base64
import io
import json
import re
import zlib

import dpkt
import pika
import proton
from proton.utils import BlockingConnection

import parleymq
from parleymq.cli.trace.analysis import Analysis
from parleymq.cli.trace.capture import Capture
from parleymq.cli.trace.lines import JsonLines, TextLines
from parleymq.cli.trace.page import Page
from parleymq.swiftlets.trace.packets import FILE_HEADER, Packets
from testbed.managing import admin_json, url_of
from testbed.proxy import UP, Proxy
from testbed.stacks import REGISTRY

BEGAN = 1_700_000_000
RECORD_HEADER_BYTES = 16
PASSWORD = "open-sesame-42"


def add_users(router):
    """Add the monitoring user ann and the administrator root, and return root's URL."""
    root = url_of(router, "root", PASSWORD)
    admin_json(router, f"new /users/root password={PASSWORD} tags=administrator")
    rights = "configure=.* write=.* read=.*"
    commands = [f"new /users/ann password={PASSWORD} tags=monitoring"]
    admin_json(
        root, "; ".join(commands + [f"new /permissions/{u} {rights}" for u in ("ann", "root")])
    )
    return root


def hello_proton(port, login="guest:guest", body="Hello world!"):
    connection = BlockingConnection(f"amqp://{login}@127.0.0.1:{port}", allowed_mechs="PLAIN")
    sender = connection.create_sender("hello", name="sender")
    sender.send(proton.Message(body=body, subject="greeting", properties={"colour": "green"}))
    receiver = connection.create_receiver("hello", name="receiver")
    assert receiver.receive(30).body == body
    receiver.accept()
    receiver.close()
    sender.close()
    connection.close()


def hello_pika(port, login="guest:guest", body="Hello world!"):
    with pika.BlockingConnection(pika.URLParameters(f"amqp://{login}@127.0.0.1:{port}")) as peer:
        channel = peer.channel()
        channel.queue_declare("greetings", durable=True)
        channel.confirm_delivery()
        channel.basic_qos(prefetch_count=3)
        properties = pika.BasicProperties(content_type="text/plain", headers={"colour": "green"})
        channel.basic_publish("", "greetings", body, properties)
        method, _, _ = next(channel.consume("greetings"))
        channel.basic_ack(method.delivery_tag)
        channel.cancel()


def hello_native(port, login="guest:guest", body="Hello world!", version=""):
    pin = version and f"?version={version}"
    with parleymq.connect(f"smqp://{login}@127.0.0.1:{port}{pin}") as connection:
        session = connection.session()
        session.producer("native").send(body, properties={"colour": "green"})
        session.consumer("native").receive(30).ack()


HELLOS = [hello_proton, hello_pika, hello_native]


def overheard(port, client, **options):
    """Run `client(port)` through a proxy, and return its last connection's traffic.

    The traffic is a list of (direction, bytes).
    """
    with Proxy(port) as proxy:
        client(proxy.port, **options)
        conversation = proxy.conversations[-1]
        assert conversation.ended.wait(30)
    return conversation.chunks


def records_of(chunks, *, size=1400, step=0.001, host="10.0.0.1", port=5672, number=0, first=1):
    """Return the pcap records of one whole connection. `step` is the seconds between chunks."""
    packets = Packets((host, 40000 + number), (host, port), first)
    time = BEGAN
    records = packets.opening(time)
    for direction, data in chunks:
        time += step
        for at in range(0, len(data), size):
            records += packets.carrying(direction == UP, time, data[at : at + size])
    return records + packets.closing(time)


def pcap_of(records):
    return FILE_HEADER + b"".join(records)


def relinked(records, link_type, wrap, writer=dpkt.pcap.Writer):
    """Return the same packets with another link-layer header, in any of dpkt's file formats."""
    file = io.BytesIO()
    out = writer(file, snaplen=1 << 18, linktype=link_type)
    for time, packet in dpkt.pcap.Reader(io.BytesIO(pcap_of(records))):
        out.writepkt(wrap(packet), time)
    return file.getvalue()


class Trace:
    """This class holds every output of the trace viewer for one capture."""

    def __init__(self, capture, registry=REGISTRY):
        text, lines, page = io.StringIO(), io.StringIO(), io.StringIO()
        outputs = [TextLines(text), JsonLines(lines), Page(page, "test")]
        Analysis(registry, outputs).run(Capture(io.BytesIO(capture)))
        self.text, self.json, self.page = text.getvalue(), lines.getvalue(), page.getvalue()
        objects = [json.loads(line) for line in self.json.splitlines()]
        self.frames, self.marks, self.findings, self.notes = (
            [each for each in objects if each["kind"] == kind]
            for kind in ("frame", "mark", "finding", "note")
        )

    def named(self, name):
        return [frame for frame in self.frames if frame["name"] == name]

    def said(self, sender):
        return [(each["name"], each["fields"]) for each in self.frames if each["sender"] == sender]

    def reveals(self, secret):
        packed = re.findall(r'class="details">([^<]*)<', self.page)
        details = [zlib.decompress(base64.b64decode(each)).decode() for each in packed]
        everything = "".join([self.text, self.json, self.page, *details])
        return secret in everything or secret.encode().hex() in everything


def trace_of(chunks, **options):
    return Trace(pcap_of(records_of(chunks, **options)))


def names(objects):
    return [each["name"] for each in objects]
