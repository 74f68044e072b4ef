"""Each test here runs for every released commit, installed beside today's package.

HA groups are in tests/swiftlets/ha/test_upgrade.py, with the fixtures that they need.
"""

import sys

import pytest

from testbed.releases import RELEASED, released_python
from tests.support.packages import Package


@pytest.fixture(params=RELEASED)
def commit(request):
    return request.param


@pytest.fixture
def released(commit):
    return Package(str(released_python(commit)))


@pytest.fixture
def current():
    return Package(sys.executable)


@pytest.fixture(params=["released first", "current first"])
def packages(request, released, current):
    """Both packages, in each order."""
    return (released, current) if request.param == "released first" else (current, released)
