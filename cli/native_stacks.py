"""Finds the stacks that a command line names."""

import click

from parleymq.negotiation import Registry, Stack
from parleymq.negotiation.errors import list_versions


def native_stack(registry: Registry, family: str, version: int | None) -> Stack:
    """Return that version of a native family, or the newest if no version is given."""
    native = [name for name in registry.families() if not registry.stacks(name)[0].is_foreign]
    if family not in native:
        raise click.UsageError(f"{family!r} is no native family; there are {', '.join(native)}")
    stacks = {stack.version: stack for stack in registry.stacks(family)}
    if version is not None and version not in stacks:
        raise click.UsageError(f"there is no {family} {version}; there are {list_versions(stacks)}")
    return stacks[version or max(stacks)]
