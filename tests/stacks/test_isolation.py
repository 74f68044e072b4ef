"""With any one stack's file deleted, the router starts and the others work."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import parleymq.stacks.smqp
from testbed.processes import environment
from testbed.stacks import CLIENT_STACKS, REGISTRY, VERSIONS

PROGRAM = """
import sys
import parleymq, parleymq.stacks.smqp
parleymq.stacks.smqp.__path__[:] = [sys.argv[1]]

with parleymq.Router() as router:
    for version in map(int, sys.argv[2:]):
        try:
            with parleymq.connect(router.url, version=version) as connection:
                session = connection.session()
                session.producer(f"q{version}").send(connection.version)
                print(session.consumer(f"q{version}").receive(30).body)
        except parleymq.NegotiationError:
            print("absent")
"""


@pytest.mark.parametrize("deleted", CLIENT_STACKS, ids=VERSIONS)
def test_the_other_stacks_work_without_it(deleted, tmp_path):
    folder = shutil.copytree(Path(parleymq.stacks.smqp.__file__).parent, tmp_path / "smqp")
    (folder / f"{REGISTRY.origin(deleted).rpartition('.')[2]}.py").unlink()
    command = [sys.executable, "-c", PROGRAM, folder, *map(str, VERSIONS)]
    printed = subprocess.check_output(command, env=environment(), text=True).split()
    assert printed == ["absent" if v == deleted.version else str(v) for v in VERSIONS]


def test_no_two_versions_have_the_same_table():
    assert len({stack.mark for stack in CLIENT_STACKS}) == len(CLIENT_STACKS)
