"""Limits in docs/amqp-on-the-wire.md, just past their values, in a viewer with capped memory."""

import json
import resource
import subprocess
import sys

import pytest

from parleymq.stacks.amqp10.performatives import make
from testbed import amqp10
from testbed.captures import UP, pcap_of, records_of
from tests.support.capped import MEMORY_BYTES

MIB = 2**20
OPENING = amqp10.AMQP + amqp10.frame("open", container_id="c")


@pytest.fixture
def view(tmp_path):
    def run(records):
        (tmp_path / "capture").write_bytes(pcap_of(records))
        command = [sys.executable, "-m", "parleymq", "trace", tmp_path / "capture", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as viewer:
            resource.prlimit(viewer.pid, resource.RLIMIT_DATA, (MEMORY_BYTES,) * 2)
            output, errors = viewer.communicate()
        assert not errors
        return [json.loads(line) for line in output.splitlines()]

    return run


def of_kind(objects, kind):
    return [each for each in objects if each["kind"] == kind]


def test_connections_and_findings(view):
    chunks = [
        (UP, OPENING + amqp10.frame("close", error=make("error", condition="amqp:not-found")))
    ]
    records = [records_of(chunks, number=number)[:4] for number in range(20_001)]
    seen = view([record for connection in records for record in connection])
    assert sum(each["name"] == "open" for each in of_kind(seen, "frame")) == 20_001
    assert len(of_kind(seen, "finding")) == 1000
    assert "Further findings left out" in str(of_kind(seen, "note"))


def test_a_frame(view):
    too_long = (130 * MIB + 1).to_bytes(4) + b"\2\0\0\0"
    seen = view(records_of([(UP, OPENING + too_long + bytes(MIB)), (UP, amqp10.frame("close"))]))
    assert of_kind(seen, "frame")[-1]["name"] == "close"
    assert of_kind(seen, "mark")


def test_waiting_for_a_missing_packet(view):
    transfer = amqp10.frame("transfer", amqp10.message(bytes(59_000)), handle=0)
    records = records_of([(UP, OPENING), *[(UP, transfer)] * 150], size=60_000, step=0)
    del records[4]
    seen = view(records)
    assert sum(each["name"] == "transfer" for each in of_kind(seen, "frame")) == 149
