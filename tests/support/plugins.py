"""Plugins that tests write: modules on the path, with or without an entry point."""

import sys
from pathlib import Path

import pytest

from parleymq.cli.scaffold.source import table_source
from testbed.stacks import CLIENT_STACKS

ROOT = Path(__file__).parents[2]


def client_stack(*edits, version=9000, maker="test"):
    """The scaffold's source, with each old text replaced by the new one after it."""
    return edited(table_source(CLIENT_STACKS[-1], version, maker), *edits)


def edited(source, *edits):
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    return source


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a module on the path, as pip would."""
    written = []

    def write(name, source, entry_point=False):
        (tmp_path / f"{name}.py").write_text(source)
        if entry_point:
            about = tmp_path / f"{name}-1.dist-info"
            about.mkdir()
            (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
            (about / "entry_points.txt").write_text(f"[parleymq]\n{name}-entry = {name}\n")
        monkeypatch.syspath_prepend(tmp_path)
        written.append(name)
        return name

    yield write
    for name in written:
        sys.modules.pop(name, None)
