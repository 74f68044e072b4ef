"""Qpid JMS, through each part of JMS that needs the router's help."""

import re
from pathlib import Path

from parleymq.admin import Admin
from tests.support.java import JavaProgram

SOURCE = Path(__file__).with_name("JmsFeatures.java")
SCENARIOS = re.findall(r"static void (\w+)\(\) throws", SOURCE.read_text())


def test_every_scenario(router):
    with Admin(router.url) as admin:
        admin.create("/queues/grouped", message_groups=True)
    program = JavaProgram(SOURCE, "org.apache.qpid:qpid-jms-client:2.7.0")
    output = program.run(f"amqp://127.0.0.1:{router.port}", *SCENARIOS)
    results = dict(line.split(" ", 1) for line in output.splitlines())
    assert len(SCENARIOS) > 10
    assert results == dict.fromkeys(SCENARIOS, "ok"), output
