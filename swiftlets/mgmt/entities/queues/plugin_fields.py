"""The fields that a plugin's stack has added to a message, as tools show them."""

from typing import Any

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.values import unpack_value
from parleymq.stacks.smqp.engine.extensions import own_fields
from parleymq.stacks.smqp.engine.features import FAMILY, ClientStack
from parleymq.swiftlets.mgmt.call import Call


def plugin_fields(call: Call, message: Message) -> dict[str, Any]:
    """Return the plugin's fields under the key `fields`, if the message has any.

    The router's own notes, such as BCC keys, share the envelope and stay hidden. Their names have
    a dot or a hyphen, so a plain name is shown even where its plugin is not installed.
    """
    if not message.extra:
        return {}
    stacks = call.kernel.registry.stacks(FAMILY, ClientStack)
    declared = {name for stack in stacks for name in own_fields(stack)}
    fields = {
        name: value
        for name, value in unpack_value(message.extra).items()
        if name in declared or str(name).isidentifier()
    }
    return {"fields": fields} if fields else {}
