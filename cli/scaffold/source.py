"""Generates a new stack's module, by printing a table or by copying a converter's source."""

import ast
import inspect
import json
import re
import secrets
import sys
import textwrap
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from parleymq import plugin
from parleymq.negotiation import API_VERSION, Converter, PluginError
from parleymq.stacks.kit.table import Feature, Frame, TableStack

_WIDTH = 100
_DECLARATION = f"PARLEYMQ_API = {API_VERSION}"
_OPERATIONS = """
# To add an operation: give "ok" the field value=BYTES, add a frame such as
# up(60, "depth", id=UINT, queue=TEXT), and name here the function that answers it:
# {"depth": lambda client, queue: client.inspect_queue(queue).messages}
OPERATIONS: dict[str, smqp.Operation] = {}
"""


def table_source(base: TableStack, version: int, maker: str) -> str:
    """Print a table stack. A plugin's operations are code, so their frames are left out."""
    table = base.table
    home, features = _family_module(base)
    is_client = isinstance(base, plugin.smqp.ClientStack)
    frames = [f for f in table.frames if f.name not in getattr(base, "operations", ())]
    names = {id(value): f"{home}.{name}" for name, value in vars(features).items()}
    declared = sorted(names.get(id(each)) or _feature(each) for each in base.features)
    stack_class = next(names[id(kind)] for kind in type(base).__mro__ if id(kind) in names)
    message = [f"{_quoted(name)}: {kind.name}" for name, kind in table.message.items()]
    parts = [f"layout=Layout.{table.layout.name}"]
    if message:
        parts.append(f"payload_encoding=PayloadEncoding.{table.payload_encoding.name}")
        parts.append(_block("message={", message, "}"))
    parts.append(_block("frames=(", map(_frame, frames), ")"))
    arguments = [f"version={version}", f"maker={_quoted(maker)}", "table=TABLE"]
    arguments += ["features=frozenset(FEATURES)", *(["operations=OPERATIONS"] if is_client else [])]
    body = f"""{_block("TABLE = Table(", parts, ")")}
{_block("FEATURES: list[Feature] = [", declared, "]")}
{_OPERATIONS if is_client else ""}

@hookimpl
def parleymq_stacks() -> list[{stack_class}]:
{textwrap.indent(_block(f"stack = {stack_class}(", arguments, ")"), "    ")}
    return [stack]
"""
    kinds = {"ANY", "BOOL", "BYTES", "INT", "LIST", "MAP", "TEXT", "UINT"}
    used = {node.id for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)}
    imported = [name for name in plugin.__all__ if name in used | kinds]
    return _module(base.family, version, base.version, [_import(imported)], body)


def converter_source(base: Converter[Any], version: int, maker: str) -> str:
    text = inspect.getsource(sys.modules[base.to_wire.__module__])
    statements = ast.parse(text).body
    imports = [each for each in statements if isinstance(each, ast.Import | ast.ImportFrom)]
    public, others = [], []
    for statement in imports:
        names = [alias.name for alias in statement.names]
        is_ours = (getattr(statement, "module", "") or "").startswith("parleymq")
        if is_ours and set(names) <= set(plugin.__all__):
            public += names
        else:
            others.append(ast.unparse(statement) + "\n")
    body = "\n".join(text.splitlines()[imports[-1].end_lineno :])
    body = re.sub(r'^PARLEYMQ_API = .*\n|, maker="[^"]*"', "", body, flags=re.MULTILINE)
    body = re.sub(rf"\bversion={base.version}\b", f"version={version}", body)
    # A converter has no table to hash, so a random suffix tells same-named packages apart.
    mark = f", maker={_quoted(f'{maker} {secrets.token_hex(4)}')}"
    body, found = re.subn(rf"\bStack\([^()]*version={version}", lambda old: old[0] + mark, body)
    if found != 1:
        raise PluginError(f"cannot copy {base.family} {base.version}; choose another with --from")
    heading = [*others, _import(sorted(public))]
    return _module(base.family, version, base.version, heading, f"\n{body.strip()}\n")


def _module(family: str, version: int, base: int, imports: list[str], body: str) -> str:
    summary = f'"""{family} {version}. It began as {family} {base}, and is complete in itself."""'
    return "\n\n".join([summary, *(each.strip() for each in imports), _DECLARATION, body])


def _family_module(stack: TableStack) -> tuple[str, ModuleType]:
    homes = {kind.__module__ for kind in type(stack).__mro__}
    for name in plugin.__all__:
        found = getattr(plugin, name)
        if isinstance(found, ModuleType) and found.__name__ in homes:
            return name, found
    raise PluginError(f"{stack.family} is a plugin's own family: copy {stack.name} from there")


def _import(names: list[str]) -> str:
    line = f"from parleymq.plugin import {', '.join(names)}"
    return line if len(line) <= _WIDTH else _block("from parleymq.plugin import (", names, ")")


def _frame(frame: Frame) -> str:
    opening = f"{frame.direction.name.lower()}("
    arguments = [str(frame.code), _quoted(frame.name)]
    arguments += [f"{name}={kind.name}" for name, kind in frame.fields.items()]
    line = f"{opening}{', '.join(arguments)})"
    return line if len(line) < _WIDTH - 8 else _block(opening, arguments, ")")


def _feature(feature: Feature) -> str:
    return f"Feature({_quoted(feature.name)}, {_quoted(feature.summary)}, {feature.needs!r})"


def _block(opening: str, items: Iterable[str], closing: str) -> str:
    lines = [f"    {line}" for item in items for line in f"{item},".splitlines()]
    return "\n".join([opening, *lines, closing])


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
