"""This module installs the released package from the repository's history.

`RouterProcess(folder, command=released_command())` then runs a router of that release.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from testbed import programs
from testbed.dependencies import cached, output_of

RELEASED = "45b9560"
"""The commit of 0.1.0."""
_REPOSITORY = Path(__file__).parents[1]


def released_python(commit=RELEASED):
    """Return a Python that has the commit installed, interpreted, or else skip the test."""
    git = [programs.require("git"), "-C", _REPOSITORY]
    lookup = [*git, "cat-file", "-e", f"{commit}^{{commit}}"]
    if subprocess.run(lookup, capture_output=True, check=False).returncode:
        pytest.skip(f"the commit {commit} is not in this checkout's history")

    def install(folder):
        source = folder / "source.tar.gz"
        output_of([*git, "archive", "--prefix=parleymq/", "--output", source, commit])
        output_of([sys.executable, "-m", "venv", folder], 300)
        variables = os.environ | {"PARLEYMQ_COMPILE": "0", "PYTHONPATH": ""}
        output_of([folder / "bin" / "pip", "install", source], 900, env=variables)

    return cached("release", (commit, sys.version), install) / "bin" / "python"


def released_command(commit=RELEASED):
    """Return the commit's `parleymq` command."""
    # With -I, neither the working folder nor PYTHONPATH can bring in today's code.
    return [str(released_python(commit)), "-I", "-m", "parleymq"]
