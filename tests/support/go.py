"""Compiles and runs a test's own Go program, with modules from the Go module proxy."""

import os
import shutil
from pathlib import Path

from testbed.dependencies import cached, output_of
from testbed.programs import require

_BUILD_SECONDS = 300
"""The first build compiles the standard library too."""


class GoProgram:
    """One source file of the package `main`. Modules are `path@version`."""

    def __init__(self, source, *modules):
        go, source = require("go"), Path(source)

        def build(folder):
            shutil.copy(source, folder / "main.go")
            steps = [("mod", "init", "program"), ("get", *modules), ("build", "-mod=mod")]
            environment = os.environ | {"CGO_ENABLED": "0"}
            for step in steps:
                output_of([go, *step], timeout=_BUILD_SECONDS, cwd=folder, env=environment)

        self.command = [cached("go", (modules, source.read_text()), build) / "program"]

    def run(self, *arguments, **options):
        """What it prints. It must succeed."""
        return output_of([*self.command, *arguments], **options)
