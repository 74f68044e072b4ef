import importlib
import re
import sys

import pytest

import parleymq
from parleymq.negotiation import ConversionError
from testbed.dependencies import output_of
from tests.support.plugins import ROOT
from tests.support.pytest_runs import pytest_in

FOLDER = ROOT / "examples" / "keyvalue"


def test_two_versions_share_one_service(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER / "src")
    kv = importlib.import_module("keyvalue")
    with kv.Server() as server, kv.Client(server.port) as new, kv.Client(server.port, 1) as old:
        assert (new.stack.version, old.stack.version) == (2, 1)
        old.put("plain", kv.Entry(b"1"))
        new.put("fixed", kv.Entry(b"2", read_only=True))
        assert new.get("plain") == kv.Entry(b"1")
        with pytest.raises(parleymq.Unsupported, match="keyvalue 1 cannot carry read_only"):
            old.get("fixed")
        with pytest.raises(ConversionError):
            old.put("other", kv.Entry(b"3", read_only=True))
        with pytest.raises(parleymq.Unsupported, match="came with keyvalue 2"):
            old.delete("plain")
        new.delete("plain")
        with pytest.raises(parleymq.NotFound):
            old.get("plain")


def test_it_loads_no_router():
    program = "import keyvalue, sys; print(any('swiftlets' in name for name in sys.modules))"
    assert output_of([sys.executable, "-B", "-c", program], cwd=FOLDER / "src") == "False\n"


def test_it_passes_the_kit():
    ran = pytest_in(FOLDER)
    assert ran.returncode == 0, ran.stdout


def test_the_example_packages_use_only_the_public_api():
    sources = "".join(path.read_text() for path in ROOT.glob("examples/*/src/**/*.py"))
    imported = set(re.findall(r"^(?:from|import) (parleymq\b\S*)", sources, re.MULTILINE))
    assert imported == {"parleymq.negotiation", "parleymq.plugin"}
