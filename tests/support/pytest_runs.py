"""pytest in a process of its own, on a folder outside the checkout."""

import subprocess
import sys

from testbed.processes import environment


def pytest_in(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-p", "parleymq.testing", "-p", "no:cacheprovider"]
    return subprocess.run(
        [*command, "-q", *map(str, arguments)],
        cwd=folder,
        env=environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"),
        capture_output=True,
        text=True,
        timeout=110,
        check=False,
    )
