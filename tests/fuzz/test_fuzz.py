"""Each fuzz target on a few seeded inputs, without a fuzzer."""

import os

import pytest

from tests.fuzz.other_targets import random_input
from tests.fuzz.targets import TARGETS

INPUTS = int(os.environ.get("SOAK_FUZZ_INPUTS", "5"))


@pytest.mark.parametrize("name", TARGETS)
def test_seeded_inputs_do_no_harm(name):
    for data in [b"", *map(random_input, range(INPUTS))]:
        TARGETS[name](data)
