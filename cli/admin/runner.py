"""Runs a script and shows its results."""

import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import click

from parleymq.cli.terminal import printable

from . import output
from .interpreter import FAILURES, Interpreter, LiveResults, PartialResult
from .language import ScriptError, Statement


def run_statements(tool: Interpreter, statements: Iterable[Statement], as_json: bool) -> None:
    """Run the statements in order, and raise ScriptError at the first that fails."""
    show: Callable[[Any], None] = output.show_json if as_json else output.show_text
    for statement in statements:
        try:
            with warnings.catch_warnings(record=True, action="always") as warned:
                result = tool.execute(statement.words)
            for warning in warned:
                click.echo(f"warning: {printable(str(warning.message))}", err=True)
            if isinstance(result, LiveResults):
                _follow(result, show, redraw=sys.stdout.isatty() and not as_json)
                continue
        except BrokenPipeError:
            raise
        except FAILURES as error:
            if as_json:
                code = getattr(error, "code", "error")
                show({"error": str(error), "code": code, "line": statement.line})
            raise ScriptError(statement.line, str(error)) from error
        show(result.result if isinstance(result, PartialResult) else result)
        if isinstance(result, PartialResult):
            raise ScriptError(statement.line, result.problem)


def _follow(stream: LiveResults, show: Callable[[Any], None], redraw: bool) -> None:
    for result in stream.results:
        if redraw:
            click.clear()
        show(result)
