"""Runs a test's own Node.js program, with packages from npm."""

import os

from testbed.dependencies import cached, output_of
from testbed.programs import require


def npm_modules(*packages):
    """Return the `node_modules` folder that has these packages."""
    npm = require("npm")

    def fetch(folder):
        quietly = ["--ignore-scripts", "--no-audit", "--no-fund"]
        output_of([npm, "install", "--prefix", folder, *quietly, *packages])

    return cached("npm", packages, fetch) / "node_modules"


class NodeProgram:
    """One CommonJS file. Packages are `name@version`."""

    def __init__(self, source, *packages):
        self.command = [require("node"), str(source)]
        self.env = os.environ | {"NODE_PATH": str(npm_modules(*packages))}

    def run(self, *arguments, **options):
        """What it prints. It must succeed."""
        return output_of([*self.command, *arguments], env=self.env, **options)
