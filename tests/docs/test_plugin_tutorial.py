"""Follows docs/plugins.md in a new environment outside the checkout, which borrows our packages."""

import contextlib
import os
import re
import site
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.dependencies import output_of
from tests.support.plugins import ROOT, edited
from tests.support.processes import environment


class Reader(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.router = folder, None
        home = folder / "environment"
        venv.create(home, symlinks=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
        borrowed = (f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages())
        (packages / "borrowed.pth").write_text("".join(borrowed))
        for name in ("parleymq", "pip", "pytest"):
            (home / "bin" / name).write_text(f'#!/bin/sh\nexec python -m {name} "$@"\n')
            (home / "bin" / name).chmod(0o755)
        self.variables = environment(
            PATH=f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}",
            CC="no-such-compiler",
            PIP_NO_INDEX="1",
            PIP_NO_CACHE_DIR="1",
            # pip reads this as the value of its option `build_isolation`.
            PIP_NO_BUILD_ISOLATION="false",
            PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
            PYTEST_PLUGINS="parleymq.testing",
            PARLEYMQ_PORT="0",
            PARLEYMQ_HTTP_PORT="0",
        )

    def console(self, text):
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
            if command.endswith("&"):
                self.serve(command.removesuffix("&"))
            elif command.startswith("kill %1"):
                self.router.terminate()
                assert self.router.wait(30) == 0
            else:
                printed = output_of(["sh", "-c", command], cwd=self.folder, env=self.variables)
                assert " ".join(shown.split()) in " ".join(printed.split())

    def serve(self, command):
        options = {"cwd": self.folder, "env": self.variables, "stdout": subprocess.PIPE}
        self.router = self.enter_context(subprocess.Popen(f"exec {command}", shell=True, **options))
        self.callback(self.router.kill)
        ready = self.router.stdout.readline().decode()
        self.variables["PARLEYMQ_URL"] = re.search(r"smqp://\S+", ready)[0]

    def diff(self, text):
        lines = text.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        stack = self.folder / "acme" / "src" / "acme" / "__init__.py"
        stack.write_text(edited(stack.read_text(), old, new))

    def python(self, text):
        (self.folder / "app.py").write_text(text)


@pytest.mark.timeout(300)
def test_the_tutorial_works_as_it_is_written(tmp_path):
    pytest.importorskip("setuptools", "77", reason="this environment cannot build")
    page = (ROOT / "docs" / "plugins.md").read_text()
    with Reader(tmp_path) as reader:
        for language, text in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
            getattr(reader, language)(text)
    assert (tmp_path / "acme" / "tests" / "recordings" / "smqp-800.txt").exists()
