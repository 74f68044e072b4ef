"""A backup is a tar file of segments. Its last member lists the others, so truncation shows."""

import io
import json
import tarfile
from collections.abc import Callable
from typing import IO, Final

from parleymq.stacks.model.errors import InternalError

LISTING: Final = "backup.json"
_PIECE_BYTES: Final = 2**20


class BackupWriter:
    def __init__(self, out: IO[bytes], taken_at: float) -> None:
        self._archive = tarfile.TarFile(fileobj=out, mode="w", copybufsize=_PIECE_BYTES)
        self._taken_at = int(taken_at)
        self._sizes: dict[str, int] = {}

    def add(self, name: str, size: int, read: Callable[[str, int], bytes]) -> None:
        """`read` returns some of the named segment's bytes, from an offset."""
        self._archive.addfile(self._member(name, size), _Pieces(name, read))
        self._sizes[name] = size

    def finish(self) -> None:
        listing = json.dumps(self._sizes).encode()
        self._archive.addfile(self._member(LISTING, len(listing)), io.BytesIO(listing))
        self._archive.close()

    def _member(self, name: str, size: int) -> tarfile.TarInfo:
        member = tarfile.TarInfo(name)
        member.size, member.mode, member.mtime = size, 0o600, self._taken_at
        return member


class _Pieces:
    def __init__(self, name: str, read: Callable[[str, int], bytes]) -> None:
        self._name = name
        self._read = read
        self._offset = 0
        self._held = bytearray()

    def read(self, size: int = 1, /) -> bytes:
        while len(self._held) < size:
            if not (piece := self._read(self._name, self._offset)):
                raise InternalError(f"the router's {self._name} ends early")
            self._offset += len(piece)
            self._held += piece
        data = bytes(self._held[:size])
        del self._held[:size]
        return data
