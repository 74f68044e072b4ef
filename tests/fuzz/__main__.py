"""Coverage-guided fuzzing, by hand, on the interpreted build:

    pip install atheris
    python -m tests.fuzz TARGET [CORPUS_FOLDER] -max_total_time=60

Give a crash file in place of the folder to replay it, and keep its case in test_findings.py.
"""

import logging
import sys

import atheris

with atheris.instrument_imports(include=["parleymq"]):
    from tests.fuzz.targets import TARGETS

if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
    sys.exit(f"name a target: {', '.join(TARGETS)}")
logging.lastResort = None
options = ["-max_len=97", "-len_control=0", "-timeout=20", *sys.argv[2:]]
atheris.Setup([sys.argv[0], *options], TARGETS[sys.argv[1]])
atheris.Fuzz()
