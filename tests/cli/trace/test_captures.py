"""Files as they are saved, TCP as it happens, and damage."""

import gzip
import json
import os
import random
import shlex

import dpkt
import pexpect
import pytest

from parleymq.cli.trace import analysis
from parleymq.cli.trace.capture import NotACapture
from testbed import amqp10
from testbed.captures import (
    RECORD_HEADER_BYTES,
    Trace,
    hello_native,
    hello_pika,
    hello_proton,
    names,
    overheard,
    pcap_of,
    records_of,
    relinked,
    trace_of,
)
from testbed.processes import COMMAND, parleymq
from testbed.proxy import DOWN, UP

SIDES = ("client", "server")


def ether_type(packet):
    return b"\x86\xdd" if packet[0] >> 4 == 6 else b"\x08\x00"


LINKS = {
    "ethernet": (1, lambda ip: bytes(12) + ether_type(ip) + ip + bytes(4)),
    "vlan": (1, lambda ip: bytes(12) + b"\x81\x00\x00\x07" + ether_type(ip) + ip),
    "loopback": (0, lambda ip: (b"\x1e" if ip[0] >> 4 == 6 else b"\x02") + bytes(3) + ip),
    "cooked": (113, lambda ip: bytes(14) + ether_type(ip) + ip),
    "cooked 2": (276, lambda ip: ether_type(ip) + bytes(18) + ip),
}


@pytest.mark.parametrize("writer", [dpkt.pcap.Writer, dpkt.pcapng.Writer])
@pytest.mark.parametrize("host", ["10.0.0.1", "2001:db8::1"])
@pytest.mark.parametrize("link", LINKS)
def test_every_link_type_and_format_reads_alike_on_any_port(hellos, link, host, writer):
    chunks = hellos[hello_proton]
    trace = Trace(relinked(records_of(chunks, host=host, port=50123), *LINKS[link], writer))
    assert trace.said("client") == trace_of(chunks).said("client") != []
    assert trace.frames[1]["time"] == pytest.approx(trace_of(chunks).frames[1]["time"], abs=1e-5)
    assert not trace.marks + trace.notes


@pytest.mark.parametrize("seed", range(5))
def test_retransmission_reordering_and_wrapping_change_nothing(chunks, seed):
    chance = random.Random(seed)
    options = {"first": 2**32 - 100, "step": 1e-6}
    records = records_of(chunks, size=chance.choice([1, 7, 50]), **options)
    body = records[2:-2] + chance.sample(records_of(chunks, size=23, **options)[2:-2], 10)
    jumbled = sorted(enumerate(body), key=lambda pair: pair[0] + chance.uniform(0, 4))
    trace = Trace(pcap_of(records[:2] + [record for _, record in jumbled] + records[-2:]))
    assert [trace.said(side) for side in SIDES] == [trace_of(chunks).said(side) for side in SIDES]
    assert not trace.marks


def test_a_gap_is_marked_and_the_rest_is_shown(chunks):
    records = records_of(chunks, size=30)
    lost = next(record for record in records if b"green" in record or b"Hello" in record)
    trace, whole = Trace(pcap_of(r for r in records if r is not lost)), trace_of(chunks)
    assert "gap" in names(trace.marks)
    assert len(whole.frames) - 3 <= len(trace.frames) < len(whole.frames)
    assert trace.said("client")[-1] == whole.said("client")[-1]
    assert not trace.findings


@pytest.mark.parametrize("hello", [hello_proton, hello_pika])
def test_amqp_that_began_before_the_capture_is_picked_up(hellos, hello):
    records, whole = records_of(hellos[hello], size=11, port=7001), trace_of(hellos[hello])
    for start in range(3, len(records) * 2 // 3, 7):
        trace = Trace(pcap_of(records[start:]))
        for side in SIDES:
            said = trace.said(side)
            assert said == whole.said(side)[-len(said) :]
        assert not trace.findings


def test_encrypted_and_foreign_connections_do_not_hide_the_others(hellos):
    tls = [(UP, b"\x16\x03\x01\x00\x20" + bytes(32)), (DOWN, b"\x16\x03\x03\x00\x20" + bytes(32))]
    http = [(UP, b"GET / HTTP/1.1\r\n\r\n"), (DOWN, b"HTTP/1.1 200 OK\r\n\r\n")]
    talks = enumerate([tls, http, hellos[hello_pika]])
    trace = Trace(pcap_of(r for n, talk in talks for r in records_of(talk, number=n)))
    assert names(trace.marks) == ["encrypted"]
    assert "no known protocol: 1" in trace.text
    assert len(trace.named("basic.publish")) == 1


def test_a_port_that_is_used_again_is_another_connection(hellos):
    records = records_of(hellos[hello_pika]) + records_of(hellos[hello_native], first=99999)
    stacks = {frame["connection"]: frame["stack"] for frame in Trace(pcap_of(records)).frames}
    assert [stack.split()[0] for stack in stacks.values()] == ["amqp091", "smqp"]


def test_a_file_cut_short_shows_what_it_has(hellos, tmp_path):
    capture = tmp_path / "cut.pcap"
    capture.write_bytes(pcap_of(records_of(hellos[hello_pika]))[: -4 * RECORD_HEADER_BYTES])
    done = parleymq("trace", capture)
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"basic.publish" in done.stdout
    assert b"cut short" in done.stdout


def test_json_and_a_page_come_from_a_zipped_file(hellos, tmp_path):
    capture = tmp_path / "hello.pcap.gz"
    capture.write_bytes(gzip.compress(pcap_of(records_of(hellos[hello_proton]))))
    done = parleymq("trace", capture, "--json", "-o", tmp_path / "page.html")
    objects = [json.loads(line) for line in done.stdout.splitlines()]
    assert all({"connection", "packet", "stack", "name"} <= each.keys() for each in objects)
    assert names(objects).count("transfer") == 2
    assert "transfer" in (tmp_path / "page.html").read_text()
    assert (tmp_path / "page.html").stat().st_mode & 0o777 == 0o600


def test_another_kind_of_file_is_refused_and_no_file_is_harmed(tmp_path):
    file = tmp_path / "notes.txt"
    file.write_text("not packets")
    done = parleymq("trace", file, "-o", tmp_path / "page.html")
    assert done.returncode == 1
    assert b"not a pcap or pcapng file" in done.stderr
    assert b"overwrite" in parleymq("trace", file, "-o", file).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["not packets"]


def test_a_terminal_gets_a_progress_bar(hellos, tmp_path):
    capture = tmp_path / "hello.pcap"
    capture.write_bytes(pcap_of(records_of(hellos[hello_pika])))
    command = shlex.join([*COMMAND, "trace", str(capture), "-o", str(tmp_path / "page.html")])
    assert b"100%" in pexpect.run(command, timeout=60)


def test_captured_text_cannot_act_on_the_terminal(router):
    trace = trace_of(overheard(router.port, hello_proton, body="\x1b[2J\x9b\u202e\nFinding: no"))
    assert "[2J" in trace.text
    assert not set("\x1b\x9b\u202e") & set(trace.text + trace.json)
    assert "\nFinding" not in trace.text


@pytest.mark.parametrize("writer", [dpkt.pcap.Writer, dpkt.pcapng.Writer])
def test_random_damage_gives_a_message_or_a_partial_result(chunks, writer):
    whole = relinked(records_of(chunks), *LINKS["ethernet"], writer)
    partial = 0
    for seed in range(int(os.environ.get("SOAK_TRACE_DAMAGE", 100))):
        chance, damaged = random.Random(seed), bytearray(whole)
        for _ in range(chance.choice([1, 3, 30])):
            at, size = chance.randrange(len(damaged)), chance.choice([1, 1, 1, 4])
            damaged[at : at + size] = chance.randbytes(size if seed % 8 else chance.randrange(9))
        try:
            partial += bool(Trace(bytes(damaged)).frames)
        except NotACapture:
            assert damaged[:4] != whole[:4]
    assert partial > seed // 2


def test_what_waits_in_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(analysis, "MAX_HELD_BYTES", 10_000)
    huge = amqp10.frame("transfer", amqp10.message(b"x" * 30_000), handle=0)
    trace = trace_of([(UP, amqp10.AMQP + huge + amqp10.frame("close"))])
    assert names(trace.marks) == ["incomplete", "skipped"]
    assert names(trace.frames) == ["protocol-header", "close"]
