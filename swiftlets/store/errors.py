"""Why a store cannot be used."""


class StoreError(Exception):
    """The text names the folder or file, and the cause."""


class Damage(StoreError):
    """Bytes that were once synced are no longer what was written."""

    def __init__(self, path: str, offset: int, problem: str) -> None:
        super().__init__(f"{path} is damaged at offset {offset}: {problem}")
        self.path = path
        self.offset = offset


class Missing(Damage):
    """A whole file is gone."""

    def __init__(self, path: str, more: str) -> None:
        super().__init__(path, 0, "")
        self.args = (f"{path} is missing{more}",)


class Malformed(Damage):
    """The content is invalid although its checksum is right, so no crash can have caused it."""
