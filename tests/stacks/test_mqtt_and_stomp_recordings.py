"""A released stack never changes, so the router must answer as it did in the recording."""

import re
from pathlib import Path

import pytest

from parleymq.testing import RECORD_OPTION
from parleymq.testing.conformance import recordings
from testbed import mqtt
from tests.fuzz import seeds_stomp
from tests.fuzz.mqtt_stomp_targets import converse, mqtt_steps, stomp_steps

CONVERSATIONS = {f"mqtt-{version}": mqtt_steps(version) for version in mqtt.VERSIONS}
CONVERSATIONS |= {f"stomp-{v.replace('.', '')}": stomp_steps(v) for v in seeds_stomp.VERSIONS}


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_the_router_answers_as_was_recorded(name, request):
    lines = []
    for said, answer in converse(*CONVERSATIONS[name]):
        without_release = re.sub(rb"(\nserver:\w+)/.*", rb"\1", answer)
        lines += [f"> {said!r}", f"< {without_release!r}"]
    recording = Path(__file__).with_name("recordings") / f"{name}.txt"
    if not recording.exists() and request.config.getoption(RECORD_OPTION):
        recording.write_text("".join(f"{line}\n" for line in lines))
    recordings.compare(lines, recording)
