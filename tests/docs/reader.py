"""Follows a page as its reader would, in a folder of its own. See docs/contributing.md."""

import contextlib
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

from parleymq.startup import router_registry
from parleymq.swiftlets.kernel import config
from parleymq.swiftlets.kernel.kernel import sections
from testbed.dependencies import output_of
from testbed.processes import environment
from testbed.waiting import eventually
from tests.support.plugins import edited

_NOT_CODE = ("text", "mermaid")
_PORT = re.compile(r"(?:(?<=:)|(?<=port )|(?<=port = ))(?:1?56\d\d|2379|2380)\b")
_HOST_WITHOUT_PORT = re.compile(r"((?:am|sm)qps?://(?:[^\s/@]*@)?127\.0\.0\.1)(?!:)")
_HOST = re.compile(r"\b[\w-]+\.example\b|\blocalhost\b|\b0\.0\.0\.0\b")
_FOLDER = re.compile(r"(?<![\w/])/(?=(?:etc|run|tmp|var)/)")


class Reader(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self._ports = {}
        self._servers = {}
        self._interpreter = None
        self.variables = environment(
            PATH=f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
            PARLEYMQ_PORT=self.port("5672"),
            PARLEYMQ_HTTP_PORT=self.port("15672"),
            PARLEYMQ_URL=self.local("smqp://127.0.0.1:5672"),
            PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
            PYTEST_PLUGINS="parleymq.testing",
            PIP_NO_INDEX="1",
        )
        self.use_python(sys.executable)

    def use_python(self, python):
        for name in ("python", "parleymq", "pip", "pytest"):
            module = "" if name == "python" else f"-m {name}"
            self.save(f"bin/{name}", f'#!/bin/sh\nexec {python} {module} "$@"\n').chmod(0o755)

    def port(self, written):
        """A free port in place of one that the page names."""
        if written not in self._ports:
            # Bound and not listening: a server can take the port, but nobody is given it by chance.
            holder = self.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
            holder.bind(("127.0.0.1", 0))
            self._ports[written] = str(holder.getsockname()[1])
        return self._ports[written]

    def local(self, text):
        """With every host on loopback, free ports, and system folders inside the reader's."""
        text = _HOST_WITHOUT_PORT.sub(r"\1:5672", _HOST.sub("127.0.0.1", text))
        return _FOLDER.sub(f"{self.folder}/", _PORT.sub(lambda port: self.port(port[0]), text))

    def save(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o600)
        return path

    @staticmethod
    def runs(block):
        return not block.marks.get("not-run") and block.language not in _NOT_CODE

    def follow(self, block):
        marks, language = block.marks, block.language
        assert marks.keys() <= {"title", "skip", "not-run"}, f"unknown marks in {marks}"
        assert all(marks.values()), f"give each mark a value: {marks}"
        if not self.runs(block):
            return
        text = self.local(block.text)
        skipped = marks.get("skip", "").split()
        if language == "diff":
            self._patch(self.folder / marks["title"], text)
        elif "title" in marks:
            self.save(marks["title"], text)
        elif language == "sh":
            for command in text.replace("\\\n", "").splitlines():
                if command.partition(" ")[0] not in skipped:
                    self.type(command)
        elif language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                _check_shown(shown, self.type(command))
        elif language == "python":
            promised = re.findall(r"# prints: (.*)", text)
            printed = self.python(text).splitlines()
            assert not promised or printed == promised, f"it printed {printed}"
        elif language == "admin":
            output_of(["parleymq", "admin"], input=text, **self._place())
        elif language == "toml":
            config.load(sections(router_registry()), tomllib.loads(text), {}, {})
        else:
            raise AssertionError(f'nothing runs {language!r}: mark it not-run="the reason"')

    def type(self, line):
        """One command line, which must succeed. Returns what it printed."""
        command = re.sub(r"(^|\s+)# .*", "", line).removesuffix("&").strip()
        if re.match(r"(\w+=\S+ )*parleymq serve\b", command):
            return self._serve(command)
        if command == "etcd":
            return self._start_etcd()
        if command.startswith("kill %1"):
            return self.stop(self.port("5672"))
        if command.startswith("export "):
            self.variables |= dict(word.split("=", 1) for word in shlex.split(command)[1:])
            return ""
        shell = ["bash", "-o", "pipefail", "-c", command]
        return output_of(shell, stdin=subprocess.DEVNULL, **self._place())

    def python(self, program):
        if self._interpreter is None:
            command = [sys.executable, Path(__file__).with_name("interpreter.py")]
            self._interpreter = self._start(command, stdin=subprocess.PIPE)
        print(json.dumps(program), file=self._interpreter.stdin, flush=True)
        answer = self._interpreter.stdout.readline()
        assert answer, "the program failed: see stderr"
        return json.loads(answer)

    def stop(self, port):
        if server := self._servers.pop(port, None):
            server.terminate()
            assert server.wait(60) == 0
        return ""

    def _serve(self, command):
        """It takes the place of the router that was on its port."""
        given = re.search(r"--port (\d+)", command)
        port = given[1] if given else self.variables["PARLEYMQ_PORT"]
        self.stop(port)
        server = self._servers[port] = self._start(["bash", "-c", f"exec env {command}"])
        printed = ""
        while " ready on " not in printed:
            line = server.stdout.readline()
            assert line, "the router did not start: see stderr"
            printed += line
        return printed

    def _start_etcd(self):
        clients, peers = (self.local(f"http://127.0.0.1:{port}") for port in (2379, 2380))
        options = [f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"]
        self._start(["etcd", *options, f"--listen-peer-urls={peers}"], stderr=subprocess.DEVNULL)
        eventually(lambda: _is_open(int(self.port("2379"))))
        return ""

    def _start(self, command, **options):
        options |= {"stdout": subprocess.PIPE, "text": True, **self._place()}
        process = self.enter_context(subprocess.Popen(command, **options))
        self.callback(process.kill)
        return process

    def _place(self):
        return {"cwd": self.folder, "env": self.variables}

    def _patch(self, path, diff):
        lines = diff.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        path.write_text(edited(path.read_text(), old, new))


def _check_shown(shown, printed):
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("..."))
    assert re.search(pattern, " ".join(printed.split())), f"it printed:\n{printed}"


def _is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
