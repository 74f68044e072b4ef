"""Every stack describes its frames, and keeps its secrets."""

import re
import subprocess
from xml.etree import ElementTree

import pytest

from parleymq.negotiation import Answer, offer
from parleymq.stacks.kit.codec import Codec
from parleymq.stacks.kit.table import MESSAGE, MESSAGES, TableStack
from parleymq.stacks.model.buffers import Outbox
from testbed import amqp10, processes
from testbed.captures import (
    HELLOS,
    PASSWORD,
    Trace,
    add_users,
    hello_native,
    hello_pika,
    hello_proton,
    names,
    overheard,
    pcap_of,
    records_of,
    trace_of,
)
from testbed.managing import admin_json
from testbed.programs import require
from testbed.proxy import DOWN, UP
from testbed.stacks import REGISTRY, VERSIONS

TABLE_STACKS = [s for family in REGISTRY.families() for s in REGISTRY.stacks(family, TableStack)]


def spoken(stack, frames):
    chunks = [(UP, offer(stack.family, [stack]).encode()), (DOWN, Answer(stack.version).encode())]
    for name, fields in frames:
        out = Outbox()
        Codec(stack.table).encode(out, name, fields)
        chunks.append((UP, b"".join(out.take())))
    return chunks


@pytest.mark.parametrize("version", VERSIONS)
def test_every_native_version_shows_its_messages_and_their_settlement(router, version):
    trace = trace_of(overheard(router.port, hello_native, version=version))
    assert {frame["stack"] for frame in trace.frames[1:]} == {f"smqp {version}"}
    for name, answer in (("send", "confirm"), ("deliver", "ack")):
        (frame,) = trace.named(name)
        (message,) = frame["fields"]["messages"]
        assert (message["body"], message["properties"]) == ("Hello world!", {"colour": "green"})
        assert [each["packet"] for each in trace.named(answer)[0]["settles"]] == [frame["packet"]]
    assert not trace.marks


@pytest.mark.parametrize("stack", TABLE_STACKS, ids=lambda stack: stack.name)
def test_every_table_decodes(stack):
    plain = [f.name for f in stack.table.frames if not {MESSAGE, MESSAGES} & {*f.fields.values()}]
    trace = trace_of(spoken(stack, [(name, {}) for name in plain]))
    assert names(trace.frames) == ["hello", "answer", *plain]


def test_a_scaffolded_stack_decodes_once_its_plugin_is_named(tmp_path):
    made = processes.parleymq("new-stack", tmp_path / "traced_stack", "--version", 9001)
    assert made.returncode == 0, made.stderr
    (module,) = (tmp_path / "traced_stack" / "src").iterdir()
    env = {"PYTHONPATH": str(module.parent), "PARLEYMQ_PLUGIN": module.name}

    def send(port):
        done = processes.parleymq("send", "--url", f"smqp://127.0.0.1:{port}", "q", "hi", env=env)
        assert done.returncode == 0, done.stderr

    with processes.RouterProcess(tmp_path / "router", env=env) as router:
        capture = tmp_path / "plugin.pcap"
        capture.write_bytes(pcap_of(records_of(overheard(router.port, send))))
    known = processes.parleymq("trace", capture, env=env).stdout
    assert re.search(rb'smqp 9001 -> send .*"hi"', known)
    assert b"smqp 9001 is not installed" in processes.parleymq("trace", capture).stdout


def test_management_is_marked_as_encrypted(router):
    trace = trace_of(overheard(router.port, lambda p: admin_json(f"smqp://127.0.0.1:{p}", "lc /")))
    assert trace.named("login")[0]["fields"] == {"data": "(masked)"}
    assert {key for frame in trace.named("sealed") for key in frame["fields"]} == {"encrypted"}


@pytest.mark.parametrize("hello", HELLOS)
def test_no_output_holds_a_login(router, hello):
    add_users(router)
    chunks = overheard(router.port, hello, login=f"ann:{PASSWORD}")
    on_the_wire = b"".join(data for _, data in chunks)
    secrets = re.findall(PASSWORD.encode() + rb"|(?<=[rspv]=)[\w+/]{16}", on_the_wire)
    assert secrets
    records = records_of(chunks, size=9)
    for trace in (trace_of(chunks), trace_of(chunks, size=9)):
        assert trace.reveals("Hello world!")
        assert "(masked)" in trace.json
        assert not any(trace.reveals(secret.decode()) for secret in secrets)
    for lost in range(2, min(len(records), 120), 3):
        damaged = Trace(pcap_of(records[:lost] + records[lost + 1 :]))
        assert not any(damaged.reveals(secret.decode()) for secret in secrets)


def test_a_password_in_a_url_or_an_option_is_masked():
    stack = next(stack for stack in TABLE_STACKS if "bind.options" in dict(stack.table.entries()))
    fields = {"target": f"smqp://ann:{PASSWORD}@host", "options": {"password": PASSWORD[::-1]}}
    trace = trace_of(spoken(stack, [("bind", fields)]))
    assert trace.named("bind")[0]["fields"]["target"] == "smqp://ann:(masked)@host"
    assert not trace.reveals(PASSWORD)
    assert not trace.reveals(PASSWORD[::-1])


def test_links_are_paired_though_each_side_numbers_its_own():
    window = {"next_outgoing_id": 0, "incoming_window": 9, "outgoing_window": 9}
    up = [
        amqp10.frame("begin", channel=3, **window),
        amqp10.frame("attach", channel=3, name="l", handle=5, role=False, initial_delivery_count=7),
    ]
    down = [
        amqp10.frame("begin", channel=8, remote_channel=3, **window),
        amqp10.frame("attach", channel=8, name="l", handle=1, role=True),
        amqp10.frame("flow", channel=8, handle=1, delivery_count=7, link_credit=2, **window),
    ]
    payload = amqp10.message(b"in two parts")
    parts = amqp10.frame("transfer", payload[:9], 3, handle=5, delivery_id=0, more=True)
    parts += amqp10.frame("transfer", payload[9:], 3, handle=5)
    settled = amqp10.frame("disposition", channel=8, role=True, first=0, settled=True)
    opening = [(way, amqp10.AMQP + b"".join(said)) for way, said in ((UP, up), (DOWN, down))]
    trace = trace_of([*opening, (UP, parts), (DOWN, settled)], step=0.25)
    linked = [frame for frame in trace.frames if "link" in frame]
    assert {(frame["session"], frame["link"]) for frame in linked} == {("session 1", "link l")}
    assert [frame["credit"] for frame in linked] == [0, 0, 2, 1, 1]
    assert trace.frames[-1]["settles"] == [{"packet": linked[-1]["packet"], "after_ms": 250}]


# Ours, by tshark's name less its case and punctuation, where the two differ.
OUR_NAMES = {
    "routingkey": "key", "deliverytag": "tag", "replycode": "code", "replytext": "text",
    "messagecount": "messages", "consumercount": "consumers", "virtualhost": "vhost",
    "versionmajor": "major", "versionminor": "minor",
}  # fmt: skip


def plain(name):
    return re.sub(r"[^a-z]", "", name.lower())


def leaves(fields):
    for name, value in fields.items():
        yield from leaves(value) if isinstance(value, dict) else [(plain(name), value)]


def tshark_frames(file):
    command = [require("tshark"), "-n", "-r", file, "-T", "pdml"]
    pdml = ElementTree.fromstring(subprocess.run(command, capture_output=True, check=True).stdout)
    for number, packet in enumerate(pdml.iter("packet"), 1):
        for frame in packet.iterfind("proto[@name='amqp']"):
            fields = {field.get("name"): field for field in frame.iter("field")}
            if "amqp.channel" in fields:
                yield number, fields


@pytest.mark.parametrize("hello", [hello_proton, hello_pika])
def test_frames_and_fields_agree_with_tshark(hellos, hello, tmp_path):
    (tmp_path / "hello.pcap").write_bytes(pcap_of(records_of(hellos[hello])))
    theirs, ours = list(tshark_frames(tmp_path / "hello.pcap")), trace_of(hellos[hello]).frames
    ours = [frame for frame in ours if frame["name"] != "protocol-header"]
    assert [number for number, _ in theirs] == [frame["packet"] for frame in ours]
    compared = 0
    for (_, fields), frame in zip(theirs, ours, strict=True):
        kinds = ("amqp.performative", "amqp.sasl.method", "amqp.method.method", "amqp.type")
        kind = next((fields[name] for name in kinds if name in fields), None)
        if kind is not None:
            assert plain(frame["name"].split(".")[-1]) in plain(kind.get("showname"))
        values = dict(leaves(frame["fields"])) | {"channel": frame.get("channel")}
        for name, field in fields.items():
            name = plain(name.rpartition(".")[2])
            value = values.get(name, values.get(OUR_NAMES.get(name)))
            if name in ("role", "deliverytag", "source", "target") and isinstance(value, str):
                continue
            if isinstance(value, int | str) and value != "(masked)" and name != "type":
                shown = {"True": "1", "False": "0"}.get(field.get("show"), field.get("show"))
                if re.fullmatch(r"\w\w(:\w\w)+", shown):
                    shown = bytes.fromhex(shown.replace(":", "")).decode()
                assert shown == str(value + 0 if isinstance(value, int) else value), name
                compared += 1
    assert compared > 60
