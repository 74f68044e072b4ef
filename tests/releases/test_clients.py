"""One package's Python client and command line use the other's router."""

import pytest

from testbed.releases import extract
from tests.docs.markdown import blocks

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200)]

EVERY_VERSION = """
import sys, parleymq
for version in map(int, sys.argv[1:]):
    with parleymq.connect(version=version) as connection:
        session = connection.session()
        session.send("versions", {"n": version}, properties={"even": version % 20 == 0})
        message = session.consumer("versions").receive(30)
        message.ack()
        print(connection.version, message.body, message.properties)
"""


def test_the_packages_are_two(released, current):
    where = ("-c", "import parleymq; print(parleymq.__file__)")
    assert released.run(*where).startswith(released.python.removesuffix("bin/python"))
    assert released.run(*where) != current.run(*where)


def test_the_released_manuals_programs_print_what_it_promises(packages, commit, tmp_path):
    client, server = packages
    page = extract(commit, tmp_path, "docs/python-client.md") / "docs/python-client.md"
    program = "".join(
        block.text
        for block in blocks(page.read_text())
        if block.language == "python" and not block.marks
    )
    promised = [line.partition("# prints: ")[2] for line in program.splitlines()]
    with server.router(tmp_path) as router:
        printed = client.run("-c", program, PARLEYMQ_URL=router.url)
    assert printed.splitlines() == list(filter(None, promised)) != []


def test_the_command_line_and_every_released_client_version_work(packages, released, tmp_path):
    client, server = packages
    lines = released.parleymq("stacks").splitlines()
    versions = next(line.split()[1:] for line in lines if line.startswith("smqp "))
    with server.router(tmp_path) as router:
        url = {"PARLEYMQ_URL": router.url}
        assert client.run("-c", EVERY_VERSION, *versions, **url).splitlines() == [
            f"{v} {{'n': {v}}} {{'even': {int(v) % 20 == 0}}}" for v in versions
        ]
        assert client.parleymq("hello", **url) == f"smqp {versions[-1]}\n"
        client.parleymq("send", "lines", stdin="one\ntwö\n", **url)
        assert client.parleymq("receive", "lines", "--count", 2, **url) == "one\ntwö\n"
