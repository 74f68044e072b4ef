"""Keeps a remote source from delivering more than the destination has room for.

A message that waits in a shovel goes back to its queue whenever the connection ends, which counts
towards the other broker's delivery limit. One that was never delivered is safe.
"""

from parleymq.stacks.model.ports.remote import RemoteBroker, Terminus

from .stream_position import StreamPosition


class PrefetchWindow:
    """The prefetch of the current consumer. It is changed by cancelling and consuming again."""

    def __init__(
        self, remote: RemoteBroker, terminus: Terminus, prefetch: int, position: StreamPosition
    ) -> None:
        self.size = 0
        """The current prefetch, which is 0 while there is no consumer."""
        self._remote = remote
        self._terminus = terminus
        self._prefetch = prefetch
        self._position = position
        self._unsettled: set[int] = set()
        self._withheld: list[int] | None = None
        """Acknowledgements that wait for the cancellation, since each would bring a delivery."""
        self._is_quiet = False

    def limit(self, room: int) -> None:
        wanted = min(self._prefetch, (room + 1) // 2)
        if not self.size:
            if wanted and not self._position.awaits_confirms():
                self.size = wanted
                self._remote.open_receiver(self._position.resumed(self._terminus), wanted)
        elif self._withheld is None and (room < self.size or wanted >= 2 * self.size):
            self._withheld = []
            self._cancel_if_full()

    def delivered(self, tag: int) -> None:
        self._is_quiet = False
        if self.size:
            self._unsettled.add(tag)
            self._cancel_if_full()

    def ack(self, tag: int) -> None:
        if self._withheld is None:
            self._unsettled.discard(tag)
            self._remote.ack(tag)
        else:
            self._withheld.append(tag)

    def inspected(self) -> None:
        """Cancel a consumer that got nothing between two inspections: its window will not fill."""
        if self._is_quiet and self._withheld is not None:
            self.cancel()
        self._is_quiet = self._withheld is not None

    def cancel(self) -> None:
        if self.size:
            self._remote.cancel_receiver()
        withheld, self._withheld = self._withheld or [], None
        self.size, self._unsettled = 0, set()
        for tag in withheld:
            self._remote.ack(tag)

    def _cancel_if_full(self) -> None:
        # A quorum queue counts a delivery that crosses the cancellation as a failed one.
        if self._withheld is not None and len(self._unsettled) >= self.size:
            self.cancel()
