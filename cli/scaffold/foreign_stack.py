"""A protocol of lines. Each is answered with OK, or with ERROR before the connection ends.

    FAMILY/VERSION [USER PASSWORD]    the first line, with the family's name in capitals
    SEND DESTINATION BODY             its OK comes once the message is on disk
    LISTEN DESTINATION                each message then comes as MESSAGE TAG BODY
    ACK TAG                           this one has no answer

A destination is a queue's name or `topic:KEY`. Every word is percent-encoded, so a body may hold
any bytes.
"""

from collections.abc import Callable
from functools import partial
from urllib.parse import quote, unquote, unquote_to_bytes

from parleymq.plugin import (
    Client,
    LimitExceeded,
    Message,
    ParleyError,
    ProtocolError,
    QueueFull,
    Wire,
    hookimpl,
)
from parleymq.plugin.foreign import (
    FAILED,
    PLAIN,
    REFUSED,
    RETURNED,
    Broker,
    Consume,
    Consumer,
    Destination,
    Endpoint,
    ForeignStack,
    Login,
    Parking,
    Subscription,
    Unsettled,
    View,
    compose,
    flatten,
    match_headers,
    step_login,
)

PARLEYMQ_API = 1

FAMILY, VERSION = "template", 1
GREETING = f"{FAMILY.upper()}/{VERSION}".encode()
MAX_LINE_BYTES = 16 * 1024
MAX_LISTENS = 100
PREFETCH = 100


def write_line(wire: Wire, line: str) -> None:
    wire.out.add(f"{line}\n".encode())
    wire.wrote()


class Receiver(Consumer):
    """Writes the deliveries of one connection, and holds them until they are acknowledged."""

    def __init__(self, wire: Wire, client: Client) -> None:
        self.wire = wire
        self.unsettled = Unsettled(client.settlements)

    def wants(self) -> bool:
        return not self.wire.congested

    def deliver(self, message: Message, subscription: Subscription) -> None:
        # It is held first, so that it goes back to its queue if anything below raises.
        tag = self.unsettled.add(message, subscription)
        write_line(self.wire, f"MESSAGE {tag} {quote(flatten(message).body)}")

    def pack(self, count: int) -> bool:
        return self.unsettled.pack(count)

    def cancelled(self, error: ParleyError) -> None:
        write_line(self.wire, f"ERROR {error.code} {quote(str(error), ' ')}")
        self.wire.close(str(error))

    def timed_out(self, error: ParleyError) -> None:
        self.cancelled(error)


class Session:
    """Carries out the commands of a client that has logged in."""

    def __init__(self, wire: Wire, client: Client) -> None:
        self.wire = wire
        self.client = client
        self.receiver = Receiver(wire, client)
        self.subscriptions: list[Subscription] = []

    def carry_out(self, words: list[str]) -> None:
        match words:
            case ["SEND", destination, body]:
                self.send(Destination.parse(unquote(destination)), unquote_to_bytes(body))
            case ["LISTEN", destination]:
                self.listen(Destination.parse(unquote(destination)))
            case ["ACK", tag]:
                self.ack(tag)
            case _:
                raise ProtocolError(f"{words[0][:20]!r} is no command, or has other words")

    def answer(self, line: str) -> None:
        """Answers keep their order, and each waits until what came before is on disk."""
        self.client.when_safe(partial(write_line, self.wire, line))

    def send(self, destination: Destination, body: bytes) -> None:
        target, view = self.client.producer(destination), View()
        view.body = body
        message = compose(view, target)
        message.durable = True
        if target.publish(message) == REFUSED:
            raise QueueFull(f"{destination} is full")
        self.answer("OK")

    def listen(self, destination: Destination) -> None:
        if len(self.subscriptions) == MAX_LISTENS:
            raise LimitExceeded(f"a connection may LISTEN {MAX_LISTENS} times")
        subscription = self.client.consumer(destination, self.receiver, Consume(prefetch=PREFETCH))
        self.subscriptions.append(subscription)
        self.answer("OK")
        self.client.when_safe(subscription.wake)

    def ack(self, tag: str) -> None:
        unsettled = self.receiver.unsettled
        if not (tag.isdecimal() and len(tag) < 18 and unsettled.holds(int(tag))):
            raise ProtocolError(f"no delivery has the tag {tag[:20]!r}")
        unsettled.ack(int(tag), int(tag))

    def close(self) -> None:
        """The oldest delivery may be what made the client fail, so only that one counts."""
        self.client.close()
        unsettled = self.receiver.unsettled
        unsettled.release(0, unsettled.next_tag, FAILED, RETURNED)


class Connection(Endpoint):
    """The router's end of one connection. It cuts the input into lines, and runs the login."""

    def __init__(self, wire: Wire, broker: Broker) -> None:
        super().__init__(wire)
        self.broker = broker
        self.parking = Parking(wire, broker)
        self.session: Session | None = None
        self.line = bytearray()
        self.max_line_bytes = min(MAX_LINE_BYTES, broker.limits.max_message_bytes)
        self.has_failed = False

    def parse(self, data: bytes, position: int) -> int:
        while position < len(data) and not self.suspended and not self.has_failed:
            end = data.find(b"\n", position) + 1 or len(data)
            self.line += data[position:end]
            position = end
            if len(self.line) > self.max_line_bytes:
                self.fail(LimitExceeded(f"a line is limited to {self.max_line_bytes} bytes"))
            elif self.line.endswith(b"\n"):
                line, self.line = self.line.decode(errors="replace"), bytearray()
                self.handle(line.rstrip("\r\n"))
                self.wire.check_time()
        return len(data) if self.has_failed else position

    def handle(self, line: str) -> None:
        words = line.split(" ")
        if self.session is None:
            self.attempt(partial(self.log_in, words))
            return
        work = partial(self.attempt, partial(self.session.carry_out, words))
        # While the disk is full, sends wait. Acknowledgements go on, since they make room.
        must_wait = self.parking.is_blocked() if words[0] == "SEND" else self.parking.is_holding()
        if must_wait and words[0] != "ACK":
            self.parking.park(work, 1024 + len(line))
        else:
            work()

    def attempt(self, work: Callable[[], None]) -> None:
        try:
            work()
        except ParleyError as error:
            self.fail(error)

    def log_in(self, words: list[str]) -> None:
        match words:
            case [_]:
                mechanism, response = "ANONYMOUS", b""
            case [_, user, password]:
                mechanism, response = PLAIN, f"\0{unquote(user)}\0{unquote(password)}".encode()
            case _:
                raise ProtocolError("give a user and a password, or neither")
        # Neither mechanism has a challenge. The wire is paused while a password is checked.
        login = self.broker.login(self.wire, mechanism)
        step_login(login, response, lambda challenge: None, self.logged_in, self.fail)

    def logged_in(self, login: Login) -> None:
        self.attempt(partial(self.open, login))

    def open(self, login: Login) -> None:
        self.session = Session(self.wire, self.broker.open(self.wire, login, "/"))
        self.wire.established(0, 0)
        self.session.answer("OK")

    def blocked(self, reason: str) -> None:
        if not reason:
            self.parking.release(lambda: None)

    def drained(self) -> None:
        for subscription in self.session.subscriptions if self.session else []:
            subscription.wake()

    def fail(self, error: ParleyError) -> None:
        if not self.has_failed:
            self.has_failed = True
            self.parking.discard()
            if self.session is None:
                self.end(error.code, str(error))
            else:
                self.session.client.when_safe(partial(self.end, error.code, str(error)))

    def end(self, code: str, problem: str) -> None:
        write_line(self.wire, f"ERROR {code} {quote(problem, ' ')}")
        self.wire.close(problem)

    def lost(self) -> None:
        """Whatever refers back to this object must go, or its memory would stay."""
        self.parking.close()
        session, self.session, self.has_failed = self.session, None, True
        if session is not None:
            session.close()


@hookimpl
def parleymq_stacks() -> list[ForeignStack]:
    openings = tuple(GREETING + after for after in (b" ", b"\r", b"\n"))
    recognize = partial(match_headers, openings)
    return [ForeignStack(family=FAMILY, version=VERSION, recognize=recognize, accept=Connection)]
