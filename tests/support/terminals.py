"""Runs the `parleymq` command with a terminal as its standard error."""

import contextlib
import os
import subprocess

from testbed.processes import COMMAND, environment


def on_a_terminal(*arguments):
    """The command must succeed. Return its standard output, and all that the terminal got."""
    ours, theirs = os.openpty()
    with (
        open(ours, "rb", buffering=0) as terminal,
        subprocess.Popen(
            [*COMMAND, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=theirs,
            env=environment(TERM="xterm"),
        ) as process,
    ):
        os.close(theirs)
        shown = b""
        # Linux ends a terminal's output with an error.
        with contextlib.suppress(OSError):
            while data := terminal.read(4096):
                shown += data
        printed = process.stdout.read()
    assert process.returncode == 0, shown
    return printed.decode(), shown.decode()
