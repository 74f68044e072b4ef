"""This module builds the settings reference from the Swiftlets' settings classes."""

import json
import typing
from collections.abc import Iterator
from typing import Any

import attrs

from parleymq.negotiation import Registry
from parleymq.swiftlets.kernel.kernel import sections
from parleymq.swiftlets.kernel.settings import Setting, declared

from .markdown import table

INTRODUCTION = """\
# Settings

Strongest first: an option of `parleymq serve`, an environment variable, the TOML file given with
`--config` or `PARLEYMQ_CONFIG`, the default.

```toml
[net]
bind = "0.0.0.0"

[store]
data = "/var/lib/parleymq"
```

- An unknown key, or a value of the wrong type, stops the start. The error names the nearest valid key.
- Each setting has the variable `PARLEYMQ_SECTION_KEY`, and some have a shorter one. If both are set, they must agree.
- A variable that nearly spells a setting stops the start, and the error names the right one. Those of
  other commands, and those that Kubernetes makes for a Service, are left alone. Any other is logged.
- A variable gives tables in TOML: `PARLEYMQ_ROUTING_LABELS='{region = "eu"}'`.
- For a list, repeat the option, or separate a variable's items with spaces.
- A truth is `true` or `false`, as in `--queues-auto-create false`.
- An empty variable counts as unset. Relative paths start from the working directory.
- `parleymq.Router(...)` takes the options as keywords, with underscores, and reads no variables."""  # noqa: E501

_TYPES = {str: "text", int: "whole number", float: "number", bool: "truth"}


def blocks(registry: Registry) -> Iterator[str]:
    yield INTRODUCTION
    for name, kind in sorted(sections(registry).items()):
        settings = list(declared({name: kind}))
        yield f"## `[{name}]`"
        yield table(["Key", "Default", "Option and variable", "Meaning"], map(_row, settings))
        for setting in settings:
            yield from _nested(f"{name}.{setting.key}", setting.type)


def _row(setting: Setting) -> list[str]:
    option = [] if setting.secret or setting.has_tables else [f"--{setting.flag}"]
    spellings = "<br>".join(f"`{name}`" for name in (*option, *setting.variables))
    return [f"`{setting.key}`", _default(setting.default), spellings, setting.summary]


def _nested(path: str, kind: Any) -> Iterator[str]:
    if typing.get_origin(kind) is dict:
        path, kind = f"{path}.NAME", typing.get_args(kind)[1]
    title = f"[{path}]"
    if typing.get_origin(kind) is tuple:
        title, kind = f"[{title}]", typing.get_args(kind)[0]
    if attrs.has(kind):
        fields = attrs.fields(attrs.resolve_types(kind))
        yield f"### `{title}`"
        yield table(
            ["Key", "Default", "Meaning"],
            (
                [f"`{f.name}`", _default(f.default), f.metadata.get("summary") or _type(f.type)]
                for f in fields
            ),
        )
        for field in fields:
            yield from _nested(f"{path}.{field.name}", field.type)


def _type(kind: Any) -> str:
    return _TYPES.get(kind) or ("list" if typing.get_origin(kind) is tuple else "table")


def _default(value: Any) -> str:
    if value is attrs.NOTHING:
        return "required"
    return f"`{json.dumps(value)}`" if isinstance(value, str | int | float | tuple) else "empty"
