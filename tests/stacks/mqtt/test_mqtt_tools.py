"""MQTT in the trace viewer and in `parleymq perf`."""

import json
from pathlib import Path

import pytest

from parleymq.admin import Admin
from testbed.captures import Trace, names, trace_of
from testbed.mqtt import PUBACK, packet
from testbed.processes import parleymq
from testbed.proxy import UP, Proxy
from testbed.waiting import eventually
from tests.support.mqtt import EVERY_VERSION


@EVERY_VERSION
def test_a_trace_has_the_packets_and_the_faults_but_no_secret(router, dial, version):
    will = {"topic": "gone", "payload": b"bye"}
    with Proxy(router.port) as proxy:
        client = dial(proxy.port, "meter", version, will=will)
        client.subscribe("a/+")
        client.publish("a/b", b"first", qos=2, user=[("secret", "sesame")])
        client.receive()
        client.settle()
        client.publish("a/b", b"never acknowledged", qos=1)
        client.pending()
        client.disconnect()
        refused = dial(proxy.port, version=version, user="ann", password="sesame")
        refused.ending()
    for size in (3, 1400):
        trace, refusal = (trace_of(each.chunks, size=size) for each in proxy.conversations)
        assert (trace.marks, f"mqtt {version}" in trace.text) == ([], True)
        assert not (trace.reveals("sesame") or refusal.reveals("sesame"))
        assert names(trace.frames)[:4] == ["CONNECT", "CONNACK", "SUBSCRIBE", "SUBACK"]
        assert trace.frames[0]["fields"]["will_topic"] == "gone"
        assert [each["fields"]["body"] for each in trace.named("PUBLISH")][:2] == ["first"] * 2
        [finding] = trace.findings
        assert "1 delivery on the server's messages was never settled" in finding["text"]
        assert "bad user name or password" in str(refusal.findings)


def test_the_data_of_an_enhanced_login_is_masked(router, dial):
    opening = dial(router).connect_packet("c", method="PLAIN", data=b"\0ann\0sesame")
    trace = trace_of([(UP, opening)])
    assert trace.frames[0]["fields"]["authentication_method"] == "PLAIN"
    assert not trace.reveals("sesame")


def test_bytes_of_an_unknown_protocol_are_not_taken_for_a_packet():
    assert trace_of([(UP, b"some other protocol " + packet(PUBACK, b"pw"))]).frames == []


def test_a_live_trace_joins_a_connection_that_was_open(router, dial):
    client = dial(router)
    with Admin(router.url) as admin:
        admin.create("/traces/t")
        client.publish("a/b", b"x", qos=1)
        admin.run("/traces/t", "stop")
        file = Path(admin.get("/traces/t")["file"])
    frames = [each for each in Trace(file.read_bytes()).frames if each["stack"] == "mqtt 500"]
    assert names(frames) == ["CONNECT", "PUBLISH", "PUBACK"]
    assert "not sent" in frames[0]["fields"]["client_id"]


@pytest.mark.parametrize(("version", "options"), [(310, []), (311, ["--transient"]), (500, [])])
def test_perf_runs_and_leaves_no_session(router, version, options):
    url, pin = f"mqtt://127.0.0.1:{router.port}", f"-Dswiftmq.mqtt.version={version}"
    done = parleymq("perf", pin, "--url", url, "--seconds", 0.1, "--pairs", 2, "--json", *options)
    report = json.loads(done.stdout)
    assert (report["stack"], report["messages"] > 0) == ("mqtt", True)
    with Admin(router.url) as admin:
        eventually(lambda: not admin.list("/mqtt_sessions"))
        used = [row["name"] for row in admin.list("/stacks") if row["last_used"]]
        assert [name for name in used if "mqtt" in name] == [f"mqtt/{version}"]


def test_perf_says_why_it_was_refused(router):
    done = parleymq("perf", "--url", f"mqtt://guest:wrong@127.0.0.1:{router.port}")
    assert (done.returncode, b"bad user name or password" in done.stderr) == (1, True)
