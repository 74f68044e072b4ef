"""Derives a throwaway later release from the source, and installs either one with pip."""

import re
import shutil
import site
import sys
import venv
from pathlib import Path

from parleymq.swiftlets.store.layout import FORMAT
from testbed.dependencies import output_of
from testbed.processes import environment
from testbed.stacks import VERSIONS

ROOT = Path(__file__).parents[2]
STACK = max(VERSIONS) + 50
NEXT_FORMAT = FORMAT + 1

_SETTING = """
import attrs

from parleymq.negotiation import hookimpl
from parleymq.swiftlets.kernel.kernel import Swiftlet
from parleymq.swiftlets.mgmt.model import Live
from parleymq.swiftlets.kernel.settings import setting


@attrs.frozen
class NoveltySettings:
    level: int = setting(1, "Only the later release has it.")


class Novelty(Swiftlet):
    name = "novelty"
    settings_class = NoveltySettings


@hookimpl
def parleymq_swiftlets():
    return [Novelty]


@hookimpl
def parleymq_entities():
    return [Live("novelty", "level")]
"""
# In the next format a segment's header holds the salt backwards. To a release that overlooked the
# number, every commit would be a torn tail.
_WRITING = f"""
_pack_plainly = pack_segment_header


def pack_segment_header(number, previous_bytes, salt, format=FORMAT):
    stored = salt[::-1] if format == {NEXT_FORMAT} else salt
    return _pack_plainly(number, previous_bytes, stored, format)
"""
_READING = f"""
_open_plainly = open_segment


def open_segment(disk, number):
    segment, previous_bytes = _open_plainly(disk, number)
    if segment.format == {NEXT_FORMAT}:
        segment.salt = segment.salt[::-1]
    return segment, previous_bytes
"""


class Installation:
    """A virtual environment that borrows this one's libraries, and wheels of both releases."""

    def __init__(self, folder):
        venv.create(folder / "venv", symlinks=True)
        self.python = folder / "venv/bin/python"
        self.command = [str(self.python), "-m", "parleymq"]
        (packages,) = folder.glob("venv/lib/*/site-packages")
        (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
        source = folder / "source"
        for name in ("api", "cli", "negotiation", "stacks", "swiftlets"):
            shutil.copytree(
                ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        for name in ("setup.py", "setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, source)
        self.this = _build(source, folder / "this")
        _make_later(source)
        self.later = _build(source, folder / "later")

    def install(self, wheel):
        options = ["--no-index", "--no-deps", "--no-compile", "--force-reinstall"]
        output_of([self.python, "-m", "pip", "install", *options, wheel], env=environment())


def _build(source, folder):
    build = "import sys, setuptools.build_meta as backend; backend.build_wheel(sys.argv[1])"
    variables = environment(PARLEYMQ_COMPILE="0")
    output_of([sys.executable, "-c", build, folder], cwd=source, env=variables)
    (wheel,) = folder.glob("*.whl")
    return wheel


def _make_later(source):
    _edit(source / "setup.cfg", r"(?m)^version = .*", "version = 999")
    stack = shutil.copy(
        source / f"stacks/smqp/v{max(VERSIONS)}.py", source / f"stacks/smqp/v{STACK}.py"
    )
    _edit(stack, r"version=\d+", f"version={STACK}")
    (source / "swiftlets/novelty").mkdir()
    (source / "swiftlets/novelty/__init__.py").touch()
    (source / "swiftlets/novelty/swiftlet.py").write_text(_SETTING)
    store = source / "swiftlets/store"
    _edit(store / "layout.py", r"(?m)^FORMAT: Final = \d+", f"FORMAT: Final = {NEXT_FORMAT}")
    _edit(store / "layout.py", r"\Z", _WRITING)
    _edit(store / "segments.py", r"\Z", _READING)


def _edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text())
    assert count == 1, f"{path} no longer has {pattern}"
    path.write_text(text)
