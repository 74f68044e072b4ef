"""A plugin that breaks the HA invariant, so that tests can show their checker to notice."""

from parleymq.negotiation import hookimpl
from parleymq.swiftlets.ha.in_sync import InSyncSet

InSyncSet._awaited = lambda self: frozenset()


@hookimpl
def parleymq_stacks():
    return []
