"""Mosquitto's command-line clients."""

import itertools
import subprocess

import pytest

from testbed import mqtt
from testbed.programs import require

VERSIONS = ("mqttv31", "mqttv311", "mqttv5")


@pytest.fixture
def run(router, tmp_path):
    def run(program, version, *arguments):
        command = [require(f"mosquitto_{program}"), "-h", "127.0.0.1", "-p", router.port]
        # The programs would take further options from a file in the user's home.
        return subprocess.run(
            [str(each) for each in (*command, "-V", version, *arguments)],
            env={"XDG_CONFIG_HOME": str(tmp_path)},
            capture_output=True,
            text=True,
            timeout=60,
        )

    return run


def test_every_pair_of_versions_exchanges_messages(run):
    def session(version):
        return ("sub", version, "-c", "-i", version, "-q", 2, "-t", "news/+", "-W", 30)

    for version in VERSIONS:
        assert run(*session(version), "-E").returncode == 0
    sent = list(itertools.product(VERSIONS, (1, 2)))
    for version, qos in sent:
        assert (
            run("pub", version, "-t", f"news/{version}", "-q", qos, "-m", "grüße").returncode == 0
        )
    for version in VERSIONS:
        lines = run(*session(version), "-C", len(sent), "-F", "%t %q %x").stdout.splitlines()
        assert sorted(lines) == sorted(
            f"news/{v} {qos} {'grüße'.encode().hex()}" for v, qos in sent
        )


@pytest.mark.parametrize("version", VERSIONS)
def test_a_wildcard_finds_a_retained_message_and_a_wrong_password_is_refused(run, version):
    assert run("pub", version, "-t", "a/b", "-m", "kept", "-r", "-q", 1).returncode == 0
    assert run("sub", version, "-t", "#", "-C", 1, "-W", 30, "-F", "%r %p").stdout == "1 kept\n"
    refused = run("pub", version, "-t", "a", "-n", "-u", "guest", "-P", "wrong")
    assert "bad user name or password" in refused.stderr.lower()


def test_the_properties_of_version_5_arrive(run, router):
    given = [("response-topic", "r"), ("correlation-data", "7"), ("user-property", "a", "b")]
    options = [word for each in given for word in ("-D", "publish", *each)]
    with mqtt.connect(router.port) as subscriber:
        subscriber.subscribe("t")
        assert run("pub", "mqttv5", "-t", "t", "-n", *options).returncode == 0
        properties = subscriber.receive().properties
    assert properties == {"response_topic": "r", "correlation_data": b"7", "user": [("a", "b")]}
