"""A trace as one self-contained page.

Frames are written in batches as they come. A batch's rows are plain JSON, and its fields and bytes
are compressed, so that the browser unpacks only those that are looked at.
"""

import base64
import hashlib
import html
import importlib.resources
import json
import zlib
from typing import Any, Final, TextIO

import attrs

from .events import Finding, Peers, TraceEvent

MAX_FRAMES: Final = 500_000
SHOWN_BYTES: Final = 1024
_BATCH_FRAMES: Final = 500


class Page:
    def __init__(self, out: TextIO, title: str) -> None:
        self._out = out
        self._rows: list[list[Any]] = []
        self._details: list[str] = []
        self._peers: dict[int, Peers] = {}
        self._labels: dict[str, int] = {"": 0}
        self._began: float | None = None
        self._count = 0
        self._script = _asset("page.js")
        digest = base64.b64encode(hashlib.sha256(self._script.encode()).digest()).decode()
        page = _asset("page.html").replace("@HASH@", digest).replace("@STYLE@", _asset("page.css"))
        out.write(page.replace("@TITLE@", html.escape(title)))

    def event(self, event: TraceEvent) -> None:
        self._count += 1
        if self._count > MAX_FRAMES:
            return
        if self._began is None:
            self._began = event.time
        description = event.description
        self._peers[event.peers.number] = event.peers
        self._rows.append(
            [
                event.peers.number,
                event.packet,
                round((event.time - self._began) * 1e6),
                int(event.up),
                self._label(description.name),
                event.summary(),
                self._label(description.session),
                self._label(description.link),
                description.credit,
                [index for index, _, _ in event.settled],
                2 if event.is_mark else int(bool(description.error or description.refusal)),
                description.channel,
            ]
        )
        spans = event.describer.spans(description.data) if event.describer else []
        spans = [span for span in spans if span.start < min(span.end, SHOWN_BYTES)]
        detail = [
            description.fields,
            description.data[:SHOWN_BYTES].hex(),
            len(description.data),
            spans,
        ]
        self._details.append(json.dumps(detail, ensure_ascii=False))
        if len(self._rows) == _BATCH_FRAMES:
            self._write_batch()

    def finish(self, findings: list[Finding], notes: list[str]) -> None:
        self._write_batch()
        if self._count > MAX_FRAMES:
            notes = [*notes, f"The first {MAX_FRAMES} of {self._count} frames are shown."]
        about = {
            "connections": [attrs.asdict(peers) for peers in self._peers.values()],
            "labels": list(self._labels),
            "findings": [attrs.asdict(finding) for finding in findings],
            "notes": notes,
            "began": self._began,
            "batch": _BATCH_FRAMES,
        }
        self._write_data("about", _embedded(about))
        self._out.write(f"<script>{self._script}</script>\n")

    def _label(self, text: str) -> int:
        return self._labels.setdefault(text, len(self._labels))

    def _write_batch(self) -> None:
        packed = zlib.compress("\n".join(self._details).encode(errors="replace"), 3)
        self._write_data("rows", _embedded(self._rows))
        self._write_data("details", base64.b64encode(packed).decode())
        self._rows, self._details = [], []

    def _write_data(self, kind: str, text: str) -> None:
        self._out.write(f'<script type="text/plain" class="{kind}">{text}</script>\n')


def _embedded(value: object) -> str:
    """JSON that cannot end the element that holds it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _asset(name: str) -> str:
    return importlib.resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
