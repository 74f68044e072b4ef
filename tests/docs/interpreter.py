"""Runs each line of stdin, a program in JSON, in one namespace, and answers with its output."""

import contextlib
import io
import json
import sys

names = {"__name__": "__main__"}
sys.path[0] = ""
for line in sys.stdin:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(json.loads(line), names)
    print(json.dumps(printed.getvalue()), flush=True)
