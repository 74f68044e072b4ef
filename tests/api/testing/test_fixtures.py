import sys

from testbed.dependencies import output_of


def test_being_installed_imports_nothing_else():
    program = (
        "import sys, pytest; before = set(sys.modules); import parleymq.testing;"
        "print(*sorted(set(sys.modules) - before))"
    )
    assert output_of([sys.executable, "-c", program]).split() == ["parleymq", "parleymq.testing"]
