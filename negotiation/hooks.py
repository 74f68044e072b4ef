"""The hooks through which stacks and converters register, built-in ones included."""

from collections.abc import Iterable
from typing import Any

import pluggy

from .converter import Converter
from .stack import Stack

API_VERSION = 1
"""The version of the plugin API. A plugin names the one it needs, as `PARLEYMQ_API = 1`."""

PROJECT = "parleymq"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)
"""This decorator marks a plugin's function as a hook."""


@hookspec
def parleymq_stacks() -> Iterable[Stack]:
    """Return the plugin's stacks. Each family and version may be claimed once."""
    raise NotImplementedError


@hookspec
def parleymq_converters() -> Iterable[Converter[Any]]:
    """Return the plugin's converters: one for each version, to and from the neutral model."""
    raise NotImplementedError
