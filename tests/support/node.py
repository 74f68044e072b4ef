"""Runs a test's own Node.js program, with packages from npm."""

import os

from testbed.dependencies import cached, output_of
from testbed.programs import require


class NodeProgram:
    """One CommonJS file. Packages are `name@version`."""

    def __init__(self, source, *packages):
        node, npm = require("node"), require("npm")

        def fetch(folder):
            quietly = ["--ignore-scripts", "--no-audit", "--no-fund"]
            output_of([npm, "install", "--prefix", folder, *quietly, *packages])

        modules = cached("npm", packages, fetch) / "node_modules"
        self.command = [node, str(source)]
        self.env = os.environ | {"NODE_PATH": str(modules)}

    def run(self, *arguments, **options):
        """What it prints. It must succeed."""
        return output_of([*self.command, *arguments], env=self.env, **options)
