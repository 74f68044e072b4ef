"""The examples run as they are written."""

import subprocess
import sys
from pathlib import Path

import pytest

from testbed.processes import environment
from testbed.stacks import VERSIONS

ROOT = Path(__file__).parent.parent
OUTPUTS = {
    "competing_consumers": "12 jobs done, with the sum 506\n",
    "lookup": f"hello from greetings, over smqp {VERSIONS[-1]}\n",
    "publish_subscribe": "europe: tin\ndear: gold\narchive: tin gold\n",
    "request_reply": "HELLO WORLD\n",
    "transactions": "after the rollback: []\nafter the commit: [40]\n",
}


def run(router, *arguments):
    command = [sys.executable, "-W", "error", *arguments]
    variables = environment(PARLEYMQ_URL=router.url)
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("examples/*.py")))
def test_an_example_prints_what_it_should(router, name):
    ran = run(router, ROOT / "examples" / f"{name}.py")
    assert (ran.returncode, ran.stderr, ran.stdout) == (0, "", OUTPUTS[name])
