"""Finds the offset at which a subscription would start, for ResolveOffsetSpec."""

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.ports.streams import OFFSET, ReadStream, StreamListener

from .codes import Code, code_of
from .peer import Peer


class OffsetSearch(StreamListener):
    """Answers with the first chunk's offset. The connection waits while that is read from disk."""

    def __init__(self, peer: Peer, correlation: int, stream: str, options: ReadStream) -> None:
        super().__init__()
        self._peer = peer
        self._correlation = correlation
        self._end = peer.client.stream_status(stream).end
        self._least = options.at if options.start == OFFSET else 0
        self._reader = peer.client.stream_reader(stream, options, self)
        self._is_done = False
        self._has_paused = False
        self.readable()

    def readable(self) -> None:
        if chunk := self._reader.next_chunk():
            self._answer(Code.OK, max(chunk.first, min(self._least, self._end)))
        elif not self._reader.lag():
            self._answer(Code.OK, self._end)
        elif not self._has_paused:
            self._has_paused = True
            self._peer.wire.pause()

    def gone(self, error: ParleyError) -> None:
        self._answer(code_of(error), 0)

    def _answer(self, code: Code, offset: int) -> None:
        if self._is_done:
            return
        self._is_done = True
        self._reader.close()
        fields = {"correlation": self._correlation, "code": code, "start": (OFFSET, offset)}
        self._peer.send("resolve_offset_spec_response", fields)
        if self._has_paused:
            self._peer.wire.resume()
