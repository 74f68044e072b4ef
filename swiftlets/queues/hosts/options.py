"""What an administrator sets on a virtual host as a whole."""

from collections.abc import Mapping

import attrs

from parleymq.swiftlets.queues.rules.rules import CLASSIC


@attrs.frozen(kw_only=True)
class HostOptions:
    description: str = ""
    tags: tuple[str, ...] = attrs.field(default=(), converter=tuple[str, ...])
    default_queue_type: str = CLASSIC
    limits: Mapping[str, int] = attrs.field(factory=dict)
    protected_from_deletion: bool = False
