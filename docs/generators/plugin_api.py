"""This module builds the reference of the plugin API from its docstrings.

It reads the source, so that the compiled build gives the same page.
"""

import ast
import functools
import importlib
import importlib.resources
import inspect
import itertools
from collections.abc import Iterator
from types import ModuleType

from parleymq.negotiation import Registry

from .markdown import table

MODULES = ("parleymq.plugin", "parleymq.plugin.foreign", "parleymq.plugin.router")
INTRODUCTION = """\
# The plugin API

This page lists every name that a plugin imports. `help()` and editors show the same text.
[Write a stack](plugins.md) and [Serve another protocol](foreign-stacks.md) are the tutorials."""

Definition = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


def blocks(registry: Registry) -> Iterator[str]:
    yield INTRODUCTION
    for module in map(importlib.import_module, MODULES):
        yield f"## `{module.__name__}`"
        definitions = {name: definition_of(module, name) for name in module.__all__}
        values = [name for name, found in definitions.items() if found is None]
        if values:
            yield table(["Name", "Meaning"], [(f"`{n}`", _value_text(module, n)) for n in values])
        for name, found in definitions.items():
            if found is not None:
                yield from _section(name, found)


def definition_of(module: ModuleType, name: str) -> Definition | None:
    value = getattr(module, name)
    if not (inspect.isclass(value) or inspect.isroutine(value)):
        return None
    statements = _statements(importlib.import_module(value.__module__))
    return next(s for s in statements if isinstance(s, Definition) and s.name == value.__name__)


def public_methods(kind: ast.ClassDef) -> list[ast.FunctionDef | ast.AsyncFunctionDef]:
    methods = [s for s in kind.body if isinstance(s, ast.FunctionDef | ast.AsyncFunctionDef)]
    return [method for method in methods if not method.name.startswith("_")]


@functools.cache
def _statements(module: ModuleType) -> list[ast.stmt]:
    # The `__file__` of a compiled module is not where its source lies.
    name = f"{module.__name__}.__init__" if hasattr(module, "__path__") else module.__name__
    package, _, stem = name.rpartition(".")
    source = importlib.resources.files(package) / f"{stem}.py"
    return ast.parse(source.read_text(encoding="utf-8")).body


def _section(name: str, node: Definition) -> Iterator[str]:
    yield f"### `{name}`"
    if name != node.name:
        yield f"This is the name that 0.1.0 gave `{node.name}`."
    elif not isinstance(node, ast.ClassDef):
        yield f"`{_signature(node)}`"
        yield _text(node)
    else:
        bases = ", ".join(f"`{ast.unparse(base)}`" for base in node.bases)
        yield _text(node) + (f" It extends {bases}." if bases else "")
        if members := list(_members(node)):
            yield table(["Member", "Meaning"], members)


def _members(kind: ast.ClassDef) -> Iterator[tuple[str, str]]:
    attributes = list(_attributes(kind.body))
    for method in kind.body:
        if isinstance(method, ast.FunctionDef) and method.name == "__init__":
            yield f"`{kind.name}({_parameters(method)})`", _text(method)
            attributes += _attributes(method.body)
    yield from ((f"`{declared}`", text) for declared, text in attributes)
    for method in public_methods(kind):
        yield f"`{_signature(method)}`", _text(method)


def _attributes(statements: list[ast.stmt]) -> Iterator[tuple[str, str]]:
    """Yield each public name that is assigned, with its type and the string that follows it."""
    for statement, following in itertools.zip_longest(statements, statements[1:]):
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            is_typed = isinstance(statement, ast.AnnAssign)
            target = statement.target if is_typed else statement.targets[0]
            name = ast.unparse(target).removeprefix("self.")
            kind = ast.unparse(statement.annotation) if is_typed else "Final"
            string = following.value if isinstance(following, ast.Expr) else None
            if name.isidentifier() and not name.startswith("_"):
                text = " ".join(string.value.split()) if isinstance(string, ast.Constant) else ""
                declared = name if kind == "Final" else f"{name}: {kind}"
                has_default = is_typed and isinstance(statement.value, ast.Constant)
                if has_default and isinstance(target, ast.Name) and kind != "Final":
                    declared += f" = {ast.unparse(statement.value)}"
                yield declared, text


def _value_text(module: ModuleType, name: str) -> str:
    value = getattr(module, name)
    if isinstance(value, ModuleType):
        return " ".join(str(value.__doc__).split())
    for statement in _statements(module):
        if isinstance(statement, ast.ImportFrom) and name in [a.name for a in statement.names]:
            relative = "." * statement.level + str(statement.module)
            home = importlib.import_module(relative, module.__package__)
            return dict(_attributes(_statements(home))).get(name) or _value_text(home, name)
    return ""


def _signature(function: ast.FunctionDef | ast.AsyncFunctionDef) -> str:
    returned = ast.unparse(function.returns) if function.returns else "None"
    if "property" in map(ast.unparse, function.decorator_list):
        return f"{function.name}: {returned}"
    result = "" if returned == "None" else f" -> {returned}"
    prefix = "async " if isinstance(function, ast.AsyncFunctionDef) else ""
    return f"{prefix}{function.name}({_parameters(function)}){result}"


def _parameters(function: ast.FunctionDef | ast.AsyncFunctionDef) -> str:
    first, _, rest = (text := ast.unparse(function.args)).partition(", ")
    return rest if first in ("self", "cls") else text


def _text(node: Definition) -> str:
    return " ".join((ast.get_docstring(node) or "").split())
