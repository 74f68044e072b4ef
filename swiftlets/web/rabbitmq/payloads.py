"""Writes the messages of a `get` as JSON, in pieces: a body may grow sixfold there."""

import base64
import codecs
from collections.abc import Iterator
from typing import Final

from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.swiftlets.kernel.slices import ROWS
from parleymq.swiftlets.web.replies import encode

_PIECE_BYTES: Final = 3 * 2**13
"""It is a multiple of three, so that the pieces join in base64."""
_ROW_BYTES: Final = 512
_SLICE_CHARACTERS: Final = 128 * 1024


def held_bytes(rows: list[Row]) -> int:
    return sum(len(row["body"]) + _ROW_BYTES for row in rows)


def json_slices(rows: list[Row], encoding: str, most_bytes: int) -> Iterator[str]:
    """Each slice takes a short time to make."""
    pieces, size = [], 0
    for piece in _pieces(rows, encoding, most_bytes):
        pieces.append(piece)
        size += len(piece)
        if size >= _SLICE_CHARACTERS or len(pieces) >= ROWS:
            yield "".join(pieces)
            pieces, size = [], 0
    yield "".join(pieces)


def _pieces(rows: list[Row], encoding: str, most_bytes: int) -> Iterator[str]:
    """An empty piece stands for the work of checking that a part of a body is text."""
    yield "["
    for index, row in enumerate(rows):
        body, is_text = memoryview(row["body"])[:most_bytes], encoding == "auto"
        if is_text:
            try:
                for _ in _decoded(body):
                    yield ""
            except UnicodeDecodeError:
                is_text = False
        fields = {
            "payload_bytes": len(row["body"]),
            "redelivered": row["redelivered"],
            "exchange": row["exchange"],
            "routing_key": row["key"],
            "message_count": row["left"],
            "properties": row["properties"],
        }
        yield f'{"," if index else ""}{encode(fields)[:-1]},"payload":"'
        if is_text:
            yield from (encode(text)[1:-1] for text in _decoded(body))
        else:
            yield from (base64.b64encode(piece).decode() for piece in _split(body))
        yield f'","payload_encoding":"{"string" if is_text else "base64"}"}}'
    yield "]"


def _split(body: memoryview) -> Iterator[bytes]:
    return (bytes(body[at : at + _PIECE_BYTES]) for at in range(0, len(body), _PIECE_BYTES))


def _decoded(body: memoryview) -> Iterator[str]:
    return codecs.iterdecode(_split(body), "utf-8")
