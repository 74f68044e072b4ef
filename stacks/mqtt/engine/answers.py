# parleymq: compiled
"""Sends the answers to a client's packets in order, once what those did is on disk."""

from __future__ import annotations

import functools
from typing import Final

from librt.strings import BytesWriter

from .ports import Session
from .sender import Sender


class Answers:
    """The answers to one read wait for the disk together."""

    def __init__(self, sender: Sender, session: Session) -> None:
        self.sender: Final = sender
        self.session: Final = session
        self._writer: BytesWriter | None = None

    def writer(self) -> BytesWriter:
        writer = self._writer
        if writer is None:
            writer = self._writer = BytesWriter()
        return writer

    def send(self) -> None:
        writer = self._writer
        if writer is not None:
            self._writer = None
            self.session.when_safe(functools.partial(self.sender.write, writer.getvalue()))
