"""The state tunnel, through which each side sets named values at the other."""

from collections.abc import Callable, Mapping
from typing import Any

from parleymq.stacks.kit.codec import Decoded
from parleymq.stacks.kit.table import TableStack

from .features import VALUE_BATCHES
from .link import HaLinkEnd, TunnelEnd, TunnelWire


class StateEnd(TunnelEnd):
    """Either end of the tunnel. `theirs` holds the values that the other side last shared."""

    def __init__(self, wire: TunnelWire, stack: TableStack, theirs: dict[str, Any]) -> None:
        super().__init__(wire, stack)
        theirs.clear()
        self.theirs = theirs
        self._shared: Mapping[str, Any] = {}
        self._listeners: dict[str, Callable[[Any], None]] = {}

    def listen(self, name: str, listener: Callable[[Any], None]) -> None:
        """Pass each value of this name to the listener, instead of keeping it in `theirs`."""
        self._listeners[name] = listener

    def put(self, name: str, value: Any) -> None:
        self.send("put", {"name": name, "value": value})

    def share(self, values: Mapping[str, Any]) -> None:
        """Send what has changed since the last call. A value that is gone is sent as None."""
        changes = dict.fromkeys(self._shared.keys() - values.keys())
        changes |= {name: v for name, v in values.items() if self._shared.get(name) != v}
        self._shared = values
        if len(changes) > 1 and VALUE_BATCHES in self.stack.features:
            self.send("put_all", {"values": changes})
        else:
            for name, value in changes.items():
                self.put(name, value)

    def lost(self) -> None:
        self._listeners.clear()

    def handle(self, frame: Decoded) -> None:
        fields = frame.fields
        values = fields["values"] if frame.name == "put_all" else {fields["name"]: fields["value"]}
        for name, value in values.items():
            if name in self._listeners:
                self._listeners[name](value)
            elif value is None:
                self.theirs.pop(name, None)
            else:
                self.theirs[name] = value


def state_end(link: HaLinkEnd) -> StateEnd | None:
    ends = (wire.endpoint for wire in link.wires.values())
    return next((end for end in ends if isinstance(end, StateEnd)), None)
