"""Tests discover the stacks. None lists them."""

from parleymq.plugins import discover

REGISTRY = discover()
CLIENT_STACKS = REGISTRY.stacks("smqp")
VERSIONS = [stack.version for stack in CLIENT_STACKS]


def versions_with(feature):
    return [stack.version for stack in CLIENT_STACKS if feature in stack.features]


def versions_without(feature):
    return [stack.version for stack in CLIENT_STACKS if feature not in stack.features]
