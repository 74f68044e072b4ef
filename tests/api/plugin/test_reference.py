"""The plugin API is documented, in either build, and has what the built-in foreign stacks use."""

import ast
import importlib
import inspect

import pytest

from docs.generators.plugin_api import MODULES
from tests.support.plugins import ROOT

EXPORTED = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in map(importlib.import_module, MODULES)
    for name in module.__all__
}


def documented_parts(name, value):
    """Yield a function, or a class and its public methods, each with its name."""
    if inspect.isclass(value) or inspect.isroutine(value):
        yield name, value
    for member in vars(value) if inspect.isclass(value) else ():
        if not member.startswith("_") and inspect.isroutine(getattr(value, member, None)):
            yield f"{name}.{member}", getattr(value, member)


def test_help_shows_a_docstring_and_a_signature_for_everything():
    parts = dict(part for name, value in EXPORTED.items() for part in documented_parts(name, value))
    assert "parleymq.plugin.Client.inspect_queue" in parts
    assert [name for name, part in parts.items() if not inspect.getdoc(part)] == []
    for part in filter(inspect.isroutine, parts.values()):
        inspect.signature(part)


def test_every_constant_has_its_meaning_in_the_reference():
    rows = (ROOT / "docs" / "plugin-api.md").read_text().split("| Name | Meaning |")[1:]
    assert rows and not [table for table in rows if "|  |" in table.partition("\n\n")[0]]


@pytest.mark.parametrize("family", ["mqtt", "stomp", "stream"])
def test_a_built_in_foreign_stack_uses_no_class_of_the_ports_or_the_kit_that_plugins_lack(family):
    used = [
        getattr(importlib.import_module(node.module), alias.name)
        for path in (ROOT / "stacks" / family).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom)
        and (node.module or "").startswith(("parleymq.stacks.kit", "parleymq.stacks.model.ports"))
        for alias in node.names
    ]
    classes = set(filter(inspect.isclass, used))
    assert classes and classes - {*filter(inspect.isclass, EXPORTED.values())} == set()
