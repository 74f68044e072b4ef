import sys

from tests.support.dependencies import output_of
from tests.support.plugins import ROOT, blocks
from tests.support.pytest_runs import pytest_in
from tests.support.stacks import VERSIONS


def test_the_page_on_testing_runs(tmp_path):
    (source,) = blocks((ROOT / "docs" / "testing.md").read_text(), "python")
    (tmp_path / "test_page.py").write_text(source)
    ran = pytest_in(tmp_path, "--strict-markers")
    assert ran.returncode == 0, ran.stdout
    assert f"{len(VERSIONS) + 3} passed" in ran.stdout


def test_being_installed_imports_nothing_else():
    program = (
        "import sys, pytest; before = set(sys.modules); import parleymq.testing;"
        "print(*sorted(set(sys.modules) - before))"
    )
    assert output_of([sys.executable, "-c", program]).split() == ["parleymq", "parleymq.testing"]
