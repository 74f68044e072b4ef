"""Tests take the installed stacks from here, so that no test has its own list of versions."""

from parleymq.plugins import discover

REGISTRY = discover()
CLIENT_STACKS = REGISTRY.stacks("smqp")
VERSIONS = [stack.version for stack in CLIENT_STACKS]


def versions_with(feature):
    return [stack.version for stack in CLIENT_STACKS if feature in stack.features]


def versions_without(feature):
    return [stack.version for stack in CLIENT_STACKS if feature not in stack.features]
