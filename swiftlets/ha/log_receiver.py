"""The standby's end of the log tunnel."""

from collections.abc import Callable

from parleymq.stacks.kit.codec import Decoded
from parleymq.stacks.kit.table import TableStack
from parleymq.stacks.model.errors import InternalError, ProtocolError
from parleymq.stacks.smqpha.engine.link import TunnelEnd, TunnelWire
from parleymq.swiftlets.store.errors import StoreError
from parleymq.swiftlets.store.log import is_disk_full

from .copy import LogCopy


class LogReceiver(TunnelEnd):
    def __init__(
        self,
        wire: TunnelWire,
        stack: TableStack,
        copy: LogCopy,
        keep: Callable[[int], None],
        reached_epoch: Callable[[], None],
        failed: Callable[[str], None],
    ) -> None:
        """`keep` cuts the copy at the position where it diverges from the active's log.

        `reached_epoch` is called before any of this active's own segments is acknowledged.
        """
        super().__init__(wire, stack)
        self._copy = copy
        self._keep = keep
        self._reached_epoch = reached_epoch
        self._failed = failed
        self._epoch_began = 0
        self._acknowledged = -1
        self._oldest = 0
        self.send("have", {"segments": copy.describe()})

    def handle(self, frame: Decoded) -> None:
        self._on_disk(lambda: self._apply(frame))
        self.wire.wrote()

    def flush(self) -> None:
        """Sync and acknowledge, once for all the frames of one read."""
        if self._epoch_began and self._acknowledged != self._copy.end():
            self._on_disk(self._acknowledge)

    def _apply(self, frame: Decoded) -> None:
        fields = frame.fields
        if (frame.name == "keep") == bool(self._epoch_began):
            raise ProtocolError(f"{frame.name} is out of place")
        if frame.name == "keep":
            if fields["position"] > self._copy.end():
                raise ProtocolError("the active counts on more than this instance has")
            self._keep(fields["position"])
            self._epoch_began = fields["epoch_began"]
        elif frame.name == "segment":
            self._copy.add_segment(fields["number"], fields["header"])
        else:
            self._copy.append(fields["data"])
            self._oldest = fields["oldest"]

    def _acknowledge(self) -> None:
        self._copy.sync()
        self._acknowledged = self._copy.end()
        if self._acknowledged >= self._epoch_began:
            self._reached_epoch()
        self.send("synced", {"position": self._acknowledged})
        self._copy.remove_before(self._oldest)

    def _on_disk(self, action: Callable[[], None]) -> None:
        try:
            action()
        except (StoreError, OSError) as error:
            self._epoch_began = 0
            self.suspended = True
            self.link.fail(InternalError(f"the standby cannot copy the log: {error}"))
            # A write that found the disk full is cut off again when the link returns.
            if isinstance(error, OSError) and not (is_disk_full(error) and self._copy.is_intact):
                self._failed(f"the copy of the log cannot be written: {error}")
