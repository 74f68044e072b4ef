"""The file that says which group a data folder belongs to, and as which instance."""

import json
import secrets
from typing import Any, Final

from parleymq.swiftlets.store.disk import Disk
from parleymq.swiftlets.store.errors import StoreError

FILE: Final = "ha-instance"


class Identity:
    """An instance's id, by which the in-sync set names it, and its group.

    A folder that has lost anything leaves the set by taking a new id.
    """

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        saved: dict[str, Any] = {}
        if FILE in disk.names():
            try:
                saved = dict(json.loads(disk.read(FILE, 0, disk.size(FILE))))
            except (TypeError, ValueError) as error:
                raise StoreError(f"{disk.path(FILE)} is damaged; empty the folder") from error
        self._saved = saved
        self.id: str = saved.get("id", "")
        self.group: str = saved.get("group", "")
        self.founding: bool = saved.get("founding", False)
        """The instance has proposed `group`, and does not know yet whether another was quicker."""
        self.epoch: int = saved.get("epoch", 0)
        self.damage_found: int = saved.get("damage_found", 0)
        """How often the folder's copy of the log was found damaged."""
        if not self.id:
            self.renew()

    def renew(self) -> None:
        self.id = secrets.token_hex(6)
        self.save()

    def save(self) -> None:
        fields = {"id": self.id, "group": self.group, "founding": self.founding}
        numbers = {"epoch": self.epoch, "damage_found": self.damage_found}
        self._disk.create(FILE, json.dumps(self._saved | fields | numbers).encode())
