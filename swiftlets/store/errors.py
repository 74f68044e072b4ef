"""Why a store cannot be used."""


class StoreError(Exception):
    """The text names the folder or file, and the cause."""


class Damage(StoreError):
    """Bytes that were once synced are no longer what was written."""

    def __init__(self, path: str, offset: int, problem: str) -> None:
        super().__init__(f"{path} is damaged at offset {offset}: {problem}")
        self.path = path
        self.offset = offset


class Malformed(Damage):
    """Its checksum is right, so no crash has left it so."""
