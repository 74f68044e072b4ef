"""This module runs a real RabbitMQ, on loopback and free ports, with its files in one folder."""

import os
import subprocess
from pathlib import Path

from testbed import programs
from testbed.ports import free_ports
from testbed.waiting import eventually

STARTED = "Server startup complete"


class RabbitMQ:
    """A node keeps its ports and data through restarts. It takes seconds to start, so share one.

    `plugins` are names such as `shovel` or `management`; `config` is added to `rabbitmq.conf`.
    """

    def __init__(self, folder, plugins=(), config=""):
        self.folder = Path(folder)
        self.plugins = [f"rabbitmq_{name}" for name in plugins]
        self.config = config
        self.programs = Path(programs.require("rabbitmq-server")).parent
        self.port, self.http_port, self._epmd_port, self._cluster_port = free_ports(4)
        self.process = self._epmd = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.kill()

    @property
    def amqp_url(self):
        return f"amqp://guest:guest@127.0.0.1:{self.port}"

    @property
    def http_url(self):
        """The management plugin listens at this address."""
        return f"http://127.0.0.1:{self.http_port}"

    def log(self):
        return (self.folder / "rabbitmq.log").read_text(errors="replace")

    def start(self):
        self._write_files()
        starts = self.log().count(STARTED)
        try:
            # Erlang would otherwise start a port mapper that outlives the server.
            self._epmd = self._spawn("epmd")
            self.process = self._spawn("rabbitmq-server")
            eventually(
                lambda: self.log().count(STARTED) > starts or self.process.poll() is not None, 110
            )
            assert self.process.poll() is None, self.log()
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait(60)
        self.kill()

    def kill(self):
        for process in (self.process, self._epmd):
            if process is not None:
                process.kill()
                process.wait()

    def crash_and_restart(self):
        self.kill()
        return self.start()

    def ctl(self, *arguments):
        """Run `rabbitmqctl`, which must succeed, and return what it printed."""
        command = [self.programs / "rabbitmqctl", "--erlang-cookie", self._cookie(), *arguments]
        done = subprocess.run(command, env=self._environment(), capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _cookie(self):
        return (self.folder / ".erlang.cookie").read_text()

    def _write_files(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        lines = [
            f"listeners.tcp.1 = 127.0.0.1:{self.port}",
            "distribution.listener.interface = 127.0.0.1",
            self.config,
        ]
        if any("management" in plugin for plugin in self.plugins):
            lines += ["management.tcp.ip = 127.0.0.1", f"management.tcp.port = {self.http_port}"]
        (self.folder / "rabbitmq.conf").write_text("\n".join(lines) + "\n")
        (self.folder / "plugins").write_text(f"[{','.join(self.plugins)}].\n")
        (self.folder / "rabbitmq.log").touch()

    def _spawn(self, name):
        with open(self.folder / "rabbitmq.log", "a") as log:
            return subprocess.Popen(
                [name],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=self._environment(),
            )

    def _environment(self):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("RABBITMQ_")}
        return inherited | {
            "PATH": f"{self.programs}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.folder),
            "ERL_CRASH_DUMP_SECONDS": "0",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(self._epmd_port),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_DIST_PORT": str(self._cluster_port),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "plugins"),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_LOG_BASE": str(self.folder),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_NODENAME": "peer@localhost",
            # The start script then becomes the server, so that signals reach it.
            "RUNNING_UNDER_SYSTEMD": "true",
        }
