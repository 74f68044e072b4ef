"""This module runs a container's command as a local process, where there is no container engine."""

import json
import os
import re
import subprocess
import sysconfig
from pathlib import Path

DEPLOY = Path(__file__).parents[1] / "deploy"


def image_instruction(name):
    """Return the argument of the Dockerfile's last instruction of that name."""
    return re.findall(rf"^{name} (.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)[-1]


def image_entrypoint():
    return json.loads(image_instruction("ENTRYPOINT"))


def image_variables():
    return dict(pair.split("=") for pair in image_instruction("ENV").split())


class Container:
    """`local` maps the container's own paths, ports and addresses to those of this machine."""

    def __init__(self, folder, local):
        self.folder, self._local = Path(folder), local
        self.folder.mkdir(parents=True, exist_ok=True)
        self.process = None

    def localize(self, text):
        longest_first = sorted(self._local, key=len, reverse=True)
        pattern = rf"(?<![\w.-])({'|'.join(map(re.escape, longest_first))})(?![\w.-])"
        return re.sub(pattern, lambda found: str(self._local[found[0]]), text)

    def start(self, command, variables):
        self.process = self.execute(command, variables)

    def execute(self, command, variables):
        """Start a process that has the given variables and no others but PATH."""
        variables = {name: self.localize(value) for name, value in variables.items()}
        with open(self.folder / "container.log", "a") as log:
            return subprocess.Popen(
                list(map(self.localize, command)),
                env=variables | {"PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"},
                cwd=self._local.get(image_instruction("WORKDIR"), self.folder),
                stdout=log,
                stderr=log,
            )

    def log(self):
        return (self.folder / "container.log").read_text()

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
