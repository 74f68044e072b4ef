"""The seeds of a seeded test."""

import os

import pytest


def seeds(variable, quick, long):
    """`make test` runs the first `quick` seeds, and `make test-long` the rest, up to `long`.

    The environment variable gives another number than `long`.
    """
    count = int(os.environ.get(variable, long))
    return [pytest.param(seed, marks=[pytest.mark.long] * (seed >= quick)) for seed in range(count)]
