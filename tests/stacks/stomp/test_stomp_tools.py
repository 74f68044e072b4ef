"""STOMP in the trace viewer and in `parleymq perf`."""

import json

import pytest

from testbed.captures import names, trace_of
from testbed.processes import parleymq
from testbed.proxy import DOWN, UP
from testbed.stomp import encode
from testbed.web import Http, http_url

CONVERSATION = [
    (UP, encode("STOMP", accept_version="1.0,1.1", login="ann", passcode=r"open\csesame")),
    (DOWN, encode("CONNECTED", version="1.1") + b"\n"),
    (UP, encode("SUBSCRIBE", id=7, destination="/queue/q", ack="client", prefetch_count=3)),
    *(
        (DOWN, encode("MESSAGE", {"subscription": 7, "message-id": n}, b"a\0b", content_length=3))
        for n in "xyz"
    ),
    (UP, encode("ACK", message_id="y")),
    (DOWN, b"\n"),
    (DOWN, encode("ERROR", message="the queue was deleted")),
]


@pytest.mark.parametrize("size", [7, 1400])
def test_a_trace_has_the_frames_and_the_faults_but_no_password(size):
    trace = trace_of(CONVERSATION, size=size)
    frames = [each for each in trace.frames if each["name"] != "heartbeat"]
    assert names(frames) == ["STOMP", "CONNECTED", "SUBSCRIBE", *["MESSAGE"] * 3, "ACK", "ERROR"]
    assert (trace.marks, "stomp 11" in trace.text, trace.reveals("sesame")) == ([], True, False)
    assert trace.named("MESSAGE")[0]["fields"]["body"] == "0x610062"
    assert "the queue was deleted" in str(trace.findings)


def test_a_trace_that_begins_late_finds_the_protocol():
    late = [(UP, b"the end of a body\0" + encode("SEND", destination="/queue/q"))]
    assert names(trace_of(late).frames) == ["SEND"]


def test_perf_runs_and_leaves_no_queue(router):
    url = f"stomp://127.0.0.1:{router.port}"
    done = parleymq("perf", "--url", url, "--seconds", 0.1, "--pairs", 2, "--json")
    report = json.loads(done.stdout)
    assert (report["stack"], report["messages"] > 0) == ("stomp", True)
    assert "parleymq-perf" not in Http(http_url(router)).send("GET", "/api/queues").value
    refused = parleymq("perf", "--url", url.replace("//", "//guest:wrong@"))
    assert (refused.returncode, b"login refused" in refused.stderr) == (1, True)
