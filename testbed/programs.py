"""Outside programs. A test skips without its program, unless CI has promised to install it."""

import os
import shutil

import pytest


def unavailable(reason):
    if os.environ.get("PARLEYMQ_TEST_PROGRAMS") == "required":
        pytest.fail(reason)
    pytest.skip(reason)


def require(name):
    """The path of a program."""
    if os.environ.get("PARLEYMQ_TEST_PROGRAMS") == "none":
        pytest.skip(f"{name} is not used in this run")
    return shutil.which(name) or unavailable(f"{name} is not installed")
