"""These helpers run the `parleymq` command, and routers as real processes."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

COMMAND = [sys.executable, "-m", "parleymq"]


def environment(**variables):
    """Return this process's environment without ParleyMQ's settings, and with `variables` added."""
    steering = ("PARLEYMQ_", "SWIFTMQ_")
    return {k: v for k, v in os.environ.items() if not k.startswith(steering)} | variables


def parleymq(*arguments, stdin=b"", env=None, timeout=60):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        env=environment(**(env or {})),
        timeout=timeout,
        check=False,
    )


class RouterProcess:
    """This class runs `parleymq serve` on a free port, which it keeps through restarts."""

    def __init__(self, folder, *arguments, env=None, command=COMMAND):
        self.command = command
        self.folder = Path(folder)
        self.data = self.folder / "data"
        self.arguments = list(arguments)
        self.env = env or {}
        self.port = 0
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.kill()

    @property
    def url(self):
        return f"smqp://127.0.0.1:{self.port}"

    @property
    def amqp_url(self):
        return f"amqp://guest:guest@127.0.0.1:{self.port}"

    def log(self):
        return (self.folder / "router.log").read_text()

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        arguments = ["serve", "--port", self.port, "--data", self.data, *self.arguments]
        with open(self.folder / "router.log", "a") as log:
            self.process = subprocess.Popen(
                [*self.command, *map(str, arguments)],
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=environment(**{"PARLEYMQ_HTTP_PORT": "0"} | self.env),
            )
        with self.process.stdout:
            self.ready_line = self.process.stdout.readline()
        assert "ready" in self.ready_line, self.log()
        self.port = int(re.search(r"smqp://\S+:(\d+)", self.ready_line)[1])
        return self

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def crash_and_restart(self):
        self.kill()
        return self.start()

    def memory_bytes(self, figure="VmRSS"):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(re.search(rf"{figure}:\s+(\d+)", status)[1])
