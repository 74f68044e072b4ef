"""Prints a trace as lines of text or of JSON."""

import json
import re
from typing import Any, Final, TextIO

import orjson

from parleymq.cli.terminal import printable

from .events import Finding, TraceEvent

_BEYOND_ASCII: Final = re.compile(r"[^\0-\x7f]+")


class TextLines:
    def __init__(self, out: TextIO) -> None:
        self._out = out
        self._began: float | None = None
        self._introduced = 0

    def event(self, event: TraceEvent) -> None:
        peers, description = event.peers, event.description
        if self._began is None:
            self._began = event.time
        if peers.number > self._introduced:
            self._introduced = peers.number
            self._line(f"Connection {peers.number}: {peers.client} -> {peers.server}")
        name = f"[{description.name}]" if event.is_mark else description.name
        channel = "" if description.channel is None else f" ch{description.channel}"
        line = (
            f"{event.packet:>6} {event.time - self._began:>11.6f} #{peers.number} {peers.stack}"
            f" {'->' if event.up else '<-'}{channel} {name} {event.summary()}"
        )
        if event.settled:
            _, packet, seconds = event.settled[0]
            more = f" and {len(event.settled) - 1} more" if event.settled[1:] else ""
            line += f" (settles packet {packet}{more} after {seconds * 1000:.3f} ms)"
        self._line(line.rstrip())

    def finish(self, findings: list[Finding], notes: list[str]) -> None:
        for note in notes:
            self._line(f"Note: {note}")
        for each in findings:
            self._line(f"Finding: connection {each.connection}, packet {each.packet}: {each.text}")
        if not findings:
            self._line("No findings.")

    def _line(self, text: str) -> None:
        self._out.write(f"{printable(text)}\n")


class JsonLines:
    def __init__(self, out: TextIO) -> None:
        self._out = out

    def event(self, event: TraceEvent) -> None:
        peers, description = event.peers, event.description
        line: dict[str, Any] = {
            "kind": "mark" if event.is_mark else "frame",
            "connection": peers.number,
            "packet": event.packet,
            "stack": peers.stack,
            "name": description.name,
            "time": event.time,
            "sender": "client" if event.up else "server",
            "client": peers.client,
            "server": peers.server,
            "size": len(description.data),
            "fields": description.fields,
        }
        if description.channel is not None:
            line["channel"] = description.channel
        if description.session:
            line["session"] = description.session
        if description.link:
            line["link"] = description.link
        if description.credit is not None:
            line["credit"] = description.credit
        if event.settled:
            line["settles"] = [
                {"packet": packet, "after_ms": round(seconds * 1e6) / 1000}
                for _, packet, seconds in event.settled
            ]
        self._line(line)

    def finish(self, findings: list[Finding], notes: list[str]) -> None:
        for note in notes:
            nowhere = dict.fromkeys(("connection", "packet", "stack"))
            self._line({"kind": "note", **nowhere, "name": "note", "text": note})
        for each in findings:
            where = {"connection": each.connection, "packet": each.packet, "stack": each.stack}
            self._line({"kind": "finding", **where, "name": each.kind, "text": each.text})

    def _line(self, line: dict[str, Any]) -> None:
        text = orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE).decode()
        if not text.isascii():
            # Other characters are escaped, so that none can control a terminal.
            text = _BEYOND_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], text)
        self._out.write(text)
