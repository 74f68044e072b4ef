"""Messages for selectors to judge."""

from parleymq.stacks.model.formats.native.format import pack_properties
from parleymq.stacks.model.formats.view import View
from parleymq.stacks.model.message import NATIVE, NOWHERE, Message


def message_with(properties, **fields):
    view = View()
    view.properties = properties
    for name, value in fields.items():
        setattr(view, name, value)
    return Message(NATIVE, pack_properties(view), b"", NOWHERE)


def truth(compiler, text, message):
    """True, False, or None for unknown, which neither a selector nor its negation matches."""
    if compiler.compile(text).matches(message):
        return True
    return False if compiler.compile(f"NOT ({text})").matches(message) else None
