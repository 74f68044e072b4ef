"""The files that an administrator keeps: scripts, definitions and backups."""

import codecs
import contextlib
import json
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, Final

from parleymq.stacks.mgmt.engine.sealed import MAX_VALUE_BYTES
from parleymq.stacks.model.errors import LimitExceeded, PreconditionFailed

File = str | os.PathLike[str]

_STRING_OR_COMMENT: Final = r'("(?:[^"\\\n]|\\.)*+"?)|(?://|#)[^\n]*|/\*(?s:.*?)(?:\*/|\Z)'
_MAX_TEXT_BYTES: Final = 4 * MAX_VALUE_BYTES


def read_text(source: IO[bytes], label: str) -> str:
    """Read UTF-8, or UTF-16 with a byte-order mark as PowerShell writes it, with any line ends."""
    data = source.read(_MAX_TEXT_BYTES + 1)
    if len(data) > _MAX_TEXT_BYTES:
        raise LimitExceeded(f"{label} is over the limit of {_MAX_TEXT_BYTES} bytes")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return re.sub(r"\r\n?", "\n", data.decode("utf-16" if wide else "utf-8-sig"))
    except UnicodeDecodeError:
        raise PreconditionFailed(f"{label} is not UTF-8 text; save it as UTF-8") from None


def read_definitions(file: File) -> dict[str, Any]:
    """Read a definitions file: JSON in which `//`, `#` and `/* */` comments are allowed."""
    with open(file, "rb") as source:
        text = read_text(source, str(file))
    # A comment leaves its line ends, so that an error still names the right line.
    bare = re.sub(_STRING_OR_COMMENT, lambda found: found[1] or "\n" * found[0].count("\n"), text)
    try:
        document = json.loads(bare)
    except (ValueError, RecursionError) as error:
        raise PreconditionFailed(f"{file} is not valid JSON: {error}") from error
    if not isinstance(document, dict):
        raise PreconditionFailed(f"{file} must hold one JSON object")
    return document


@contextlib.contextmanager
def private_file(file: File) -> Iterator[IO[bytes]]:
    """Write a file that only its owner can read, and that appears whole or not at all."""
    import tempfile

    path = Path(file).resolve()
    if path.exists() and not path.is_file():
        raise PreconditionFailed(f"{file} is not a regular file")
    if not path.parent.is_dir():
        raise PreconditionFailed(f"cannot write {file}: there is no folder {path.parent}")
    with tempfile.TemporaryDirectory(prefix=".parleymq-", dir=path.parent) as folder:
        unfinished = Path(folder, "unfinished")
        unfinished.touch(0o600)
        with open(unfinished, "wb") as out:
            yield out
            out.flush()
            os.fsync(out.fileno())
        unfinished.replace(path)


def write_backup(file: File, sizes: Mapping[str, int], read: Callable[[str, int], bytes]) -> None:
    from parleymq.stacks.mgmt.engine.backup import BackupWriter

    with private_file(file) as out:
        backup = BackupWriter(out, time.time())
        for name, size in sizes.items():
            backup.add(name, size, read)
        backup.finish()
