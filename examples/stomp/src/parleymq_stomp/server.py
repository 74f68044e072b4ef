"""The router's end of one STOMP connection: the login, receipts, heartbeats and errors."""

import functools
import re

from parleymq.plugin import ParleyError, ProtocolError, Unsupported, Wire
from parleymq.plugin.foreign import Broker, Endpoint, Login, Parts

from .frames import VERSIONS, Parser, StompFrame, encode
from .session import StompSession

_MIN_HEARTBEAT_MS = 1000


class StompEnd(Endpoint):
    def __init__(self, wire: Wire, broker: Broker) -> None:
        super().__init__(wire)
        self._broker = broker
        self._parser = Parser(Parts(wire.input))
        self._session: StompSession | None = None
        self._blocked_frame: StompFrame | None = None
        """A SEND or COMMIT that waits until the router stops blocking publishers."""

    def feed(self, data: bytes) -> None:
        self._parser.add(data)
        self._read()

    def resume(self) -> None:
        self.suspended = False
        self._read()

    def blocked(self, reason: str) -> None:
        if self._blocked_frame is not None and not reason:
            self.wire.resume()

    def drained(self) -> None:
        for subscriber in self._session.subscribers.values() if self._session else ():
            subscriber.subscription.wake()

    def beat(self) -> None:
        self.wire.out.add(b"\n")
        self.wire.wrote()

    def fail(self, error: ParleyError) -> None:
        self._write(StompFrame("ERROR", {"message": str(error), "version": ",".join(VERSIONS)}))
        self.wire.close(str(error))

    def lost(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            session.close()

    def _read(self) -> None:
        """Handle the buffered frames. If this raises a ParleyError, the router calls `fail`."""
        while not self.suspended and (frame := self._blocked_frame or self._parser.next()):
            self._blocked_frame = None
            if self._session is None:
                self._log_in(frame)
            elif self._broker.blocked and frame.command in ("SEND", "COMMIT"):
                self._blocked_frame = frame
                self.wire.pause()
            else:
                self._handle(self._session, frame)

    def _handle(self, session: StompSession, frame: StompFrame) -> None:
        is_last = frame.command == "DISCONNECT"
        if not is_last:
            session.handle(frame)
        if "receipt" in frame.headers:
            receipt = StompFrame("RECEIPT", {"receipt-id": frame.headers["receipt"]})
            session.send_when_safe(receipt)
        if is_last:
            self.suspended = True
            session.client.when_safe(self.wire.close)

    def _log_in(self, frame: StompFrame) -> None:
        headers = frame.headers
        login = self._broker.login(self.wire, "PLAIN" if "login" in headers else "ANONYMOUS")
        response = f"\0{headers.get('login', '')}\0{headers.get('passcode', '')}"
        login.step(response.encode(), functools.partial(self._logged_in, frame, login))

    def _logged_in(self, frame: StompFrame, login: Login) -> None:
        try:
            self._welcome(frame.headers, login)
        except ParleyError as error:
            self.fail(error)

    def _welcome(self, headers: dict[str, str], login: Login) -> None:
        if login.error is not None:
            raise login.error
        accepted = headers.get("accept-version", "1.0").replace(" ", "").split(",")
        if not (common := [version for version in VERSIONS if version in accepted]):
            raise Unsupported(f"the versions are {', '.join(VERSIONS)}")
        beats = re.fullmatch(r"([0-9]{1,9}), ?([0-9]{1,9})", headers.get("heart-beat", "0,0"))
        if beats is None:
            raise ProtocolError("heart-beat must be two numbers")
        gives_ms, wants_ms = (n and max(n, _MIN_HEARTBEAT_MS) for n in map(int, beats.groups()))
        host = headers.get("host", "")
        client = self._broker.open(self.wire, login, host if host.startswith("/") else "/")
        self._session = StompSession(self.wire, client, self._write, self.fail)
        self.wire.established(wants_ms // 2, gives_ms * 2)
        limits = self._broker.limits
        welcome = {"version": common[-1], "heart-beat": f"{wants_ms},{gives_ms}"}
        self._write(StompFrame("CONNECTED", welcome | {"server": limits.product}))
        self._parser.version, self._parser.max_body_bytes = common[-1], limits.max_message_bytes

    def _write(self, frame: StompFrame) -> None:
        self.wire.out.add(encode(frame, self._parser.version))
        self.wire.wrote()
