"""This benchmark compares an uncompiled stack from `new-stack` with its built-in original."""

import os
import statistics
import sys
from collections.abc import Iterator
from typing import Final
from unittest import mock

from benchmarks.generator import clients
from benchmarks.generator.load import Workload
from benchmarks.harness import Bench, Result, times
from testbed.dependencies import output_of
from testbed.processes import COMMAND
from testbed.stacks import VERSIONS

LOAD: Final = Workload(publisher="blocking", consumer="blocking", persistent=True)
RUNS: Final = 7


def run(bench: Bench) -> Iterator[Result]:
    folder, version = bench.folder() / "scaffolded", VERSIONS[-1] + 50
    output_of([*COMMAND, "new-stack", folder, "--version", version])
    installed = folder / "src" / "scaffolded-0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: scaffolded\nVersion: 0\n")
    (installed / "entry_points.txt").write_text("[parleymq]\nscaffolded = scaffolded\n")
    path = str(folder / "src")
    with (
        mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join([path, *sys.path])),
        mock.patch.object(sys, "path", [path, *sys.path]),
        bench.new_router() as router,
    ):

        def rate(version: int) -> float:
            return clients.rate(f"{router.url}?version={version}", LOAD, 0.5)

        turns = [(rate(version), rate(VERSIONS[-1])) for _ in range(RUNS)]
    scaffolded, built_in = map(statistics.median, zip(*turns, strict=True))
    name = f"a scaffolded stack, with smqp {VERSIONS[-1]} as its peer"
    yield Result(name, "msg/s", scaffolded, built_in, times(0.9))
