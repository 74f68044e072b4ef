"""These helpers find outside programs.

A test is skipped if its program is missing. It fails instead when PARLEYMQ_TEST_PROGRAMS is
`required`, and is always skipped when that is `none`.
"""

import os
import shutil

import pytest


def unavailable(reason):
    if os.environ.get("PARLEYMQ_TEST_PROGRAMS") == "required":
        pytest.fail(reason)
    pytest.skip(reason)


def require(name):
    """Return the path of a program, or else skip or fail the test."""
    if os.environ.get("PARLEYMQ_TEST_PROGRAMS") == "none":
        pytest.skip(f"{name} is not used in this run")
    return shutil.which(name) or unavailable(f"{name} is not installed")
