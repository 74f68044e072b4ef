"""Runs routers, commands and programs with one installed package: today's, or a released one."""

import contextlib
import json
import subprocess

import attrs

from testbed.processes import RouterProcess, environment


@attrs.frozen
class Package:
    python: str
    path: str = ""
    """This is the folder from which plugins are imported."""

    def with_path(self, folder):
        return attrs.evolve(self, path=str(folder))

    @contextlib.contextmanager
    def router(self, folder, *arguments, **variables):
        # With -P, the working folder cannot bring in today's code.
        command, variables = [self.python, "-P", "-m", "parleymq"], self._with_path(variables)
        with RouterProcess(folder, *arguments, env=variables, command=command) as router:
            yield router
        assert "Traceback" not in router.log()

    def attempt(self, *arguments, stdin="", **variables):
        return subprocess.run(
            [self.python, "-P", *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
            env=environment(**self._with_path(variables)),
            timeout=100,
            check=False,
        )

    def run(self, *arguments, **options):
        """Run Python, which must succeed, and return what it printed."""
        done = self.attempt(*arguments, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def parleymq(self, *arguments, **options):
        return self.run("-m", "parleymq", *arguments, **options)

    def admin(self, router, commands, *arguments):
        """Return the JSON result of each command."""
        printed = self.parleymq("admin", "--url", router.url, "--json", "-c", commands, *arguments)
        return [json.loads(line) for line in printed.splitlines()]

    def _with_path(self, variables):
        return {"PYTHONPATH": self.path, **variables}
