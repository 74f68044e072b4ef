"""Each fuzz target on a few seeded inputs, without a fuzzer, and the replay of a corpus."""

import os
import random
import subprocess
import sys

import pytest

from tests.fuzz.targets import TARGETS

INPUTS = int(os.environ.get("SOAK_FUZZ_INPUTS", "4"))


@pytest.mark.parametrize("name", TARGETS)
def test_seeded_inputs_do_no_harm(name):
    target, source = TARGETS[name], random.Random(0)
    seeds = target.seeds()
    for seed in seeds:
        target.run(seed)
    for _ in range(INPUTS):
        target.run(target.changed(source.choice(seeds), source))


def test_a_replay_names_the_input_that_fails(tmp_path):
    (tmp_path / "admin/inputs").mkdir(parents=True)
    (tmp_path / "admin/inputs/one").write_bytes(b"ls")
    broken = (
        "import parleymq.cli.admin.language as l, tests.fuzz.__main__ as m; l.parse = 0; m.main()"
    )
    arguments = ["admin", "--replay", "--corpus", tmp_path]
    run = subprocess.run([sys.executable, "-c", broken, *arguments], capture_output=True, text=True)
    assert run.returncode == 1
    assert "FAULT TypeError in text_targets.py" in run.stdout
    assert [file.read_bytes() for file in (tmp_path / "admin/findings").iterdir()] == [b"ls"]
