"""The package builds from its sdist and runs where there is no C compiler."""

import shutil
import subprocess
import sys
from pathlib import Path

from testbed.dependencies import output_of
from testbed.processes import environment

ROOT = Path(__file__).parents[1]
PROGRAM = """
import sys
import parleymq, parleymq.cli.group
from parleymq.stacks.kit.identity import BUILD

with parleymq.Router() as router, parleymq.connect(router.url) as connection:
    session = connection.session()
    session.producer("orders").send(BUILD, properties={"n": 1})
    print(session.consumer("orders", selector="n = 1").receive(30).body)
ours = [module for name, module in sys.modules.items() if name.partition(".")[0] == "parleymq"]
print(all(module.__file__.startswith(sys.argv[1]) for module in ours))
"""


def test_it_installs_from_an_sdist_without_a_compiler(tmp_path):
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "parleymq-data")
    source, site = shutil.copytree(ROOT, tmp_path / "source", ignore=unwanted), tmp_path / "site"
    variables = environment(CC="no-such-compiler")
    build = "from setuptools.build_meta import build_sdist; build_sdist('..')"
    output_of([sys.executable, "-c", build], cwd=source, env=variables)
    insisting = variables | {"PARLEYMQ_COMPILE": "1"}
    refused = subprocess.run(
        [sys.executable, "-c", build], cwd=source, env=insisting, capture_output=True
    )
    assert b"needs a C compiler" in refused.stderr
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--no-compile"]
    install = [sys.executable, "-m", "pip", "install", *offline, "--target", site]
    output_of([*install, *tmp_path.glob("*.tar.gz")], env=variables)
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"bin", "parleymq"}
    static = "swiftlets/web/explorer/static"
    installed = {path.name for path in (site / "parleymq" / static).iterdir()}
    assert installed == {path.name for path in (ROOT / static).iterdir()}
    run = [sys.executable, "-c", PROGRAM, site]
    assert output_of(run, cwd=site, env=variables).split() == ["interpreted", "True"]
