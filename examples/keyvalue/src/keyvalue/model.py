"""The service's data model, which belongs to no one version."""

import attrs
from attrs.validators import instance_of

from parleymq.plugin import Feature

FAMILY = "keyvalue"
DELETE = Feature("delete", "removing a key", ("delete.key",))


@attrs.frozen
class Entry:
    value: bytes = attrs.field(validator=instance_of(bytes))
    content_type: str = attrs.field(default="", validator=instance_of(str))
    read_only: bool = attrs.field(default=False, validator=instance_of(bool))
