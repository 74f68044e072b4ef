"""A plugin with one collection."""

from parleymq.negotiation import hookimpl
from parleymq.swiftlets.mgmt.model import Collection, settable


@hookimpl
def parleymq_entities():
    notes = {}
    return [
        Collection(
            name="notes",
            summary="Notes.",
            items=lambda call: notes,
            properties=(settable("text", str, "What it says.", lambda note: note["text"]),),
            create=lambda call, name, **values: notes.update({name: values}),
            update=lambda call, note, **values: note.update(values),
        )
    ]
