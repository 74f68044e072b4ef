"""This module installs each released package from the repository's history.

`RouterProcess(folder, command=released_command())` then runs a router of that release.
"""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from testbed import programs
from testbed.dependencies import cached, output_of

RELEASED = ["45b9560"]
"""The released commits, the oldest first. The first is 0.1.0."""
_REPOSITORY = Path(__file__).parents[1]


def released_python(commit=RELEASED[0]):
    """Return a Python that has the commit installed, interpreted, or else skip the test."""
    git = _git_with(commit)

    def install(folder):
        source = folder / "source.tar.gz"
        output_of([*git, "archive", "--prefix=parleymq/", "--output", source, commit])
        output_of([sys.executable, "-m", "venv", folder], 300)
        variables = os.environ | {"PARLEYMQ_COMPILE": "0", "PYTHONPATH": ""}
        output_of([folder / "bin" / "pip", "install", source], 900, env=variables)

    return cached("release", (commit, sys.version), install) / "bin" / "python"


def released_command(commit=RELEASED[0]):
    """Return the commit's `parleymq` command."""
    # With -I, neither the working folder nor PYTHONPATH can bring in today's code.
    return [str(released_python(commit)), "-I", "-m", "parleymq"]


def extract(commit, folder, *paths):
    """Write these files and folders of the commit into a folder, and return that."""
    archive = subprocess.check_output([*_git_with(commit), "archive", commit, *paths])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def _git_with(commit):
    git = [programs.require("git"), "-C", _REPOSITORY]
    lookup = [*git, "cat-file", "-e", f"{commit}^{{commit}}"]
    if subprocess.run(lookup, capture_output=True, check=False).returncode:
        pytest.skip(f"the commit {commit} is not in this checkout's history")
    return git
