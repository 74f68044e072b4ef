# parleymq: compiled
"""What the engine asks of whoever keeps MQTT's sessions. A refusal is a `ParleyError`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from mypy_extensions import i64, mypyc_attr

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.broker import Broker, Login

from .conversion import Template
from .requests import Connect, Options
from .runs import Run
from .sender import Sender
from .topics import Filter, Topic, Topics


class Session:
    """One client's session (section 4.1), as its present connection sees it."""

    def __init__(self, client_id: str) -> None:
        self.client_id: Final = client_id
        self.expiry_seconds = 0
        self.is_present = False
        """Whether the connection has resumed it."""

    def when_safe(self, callback: Callable[[], None]) -> None:
        """Call back, in order, once all that the client did is on disk: now, if it already is."""
        raise NotImplementedError

    def start(self) -> None:
        """CONNACK has been sent, so messages may follow."""
        raise NotImplementedError

    def publish(self, message: Message, topic: Topic, qos: i64, retain: bool) -> i64:
        """Return the reason code of a success. A refused message of QoS 2 reaches nobody."""
        raise NotImplementedError

    def is_direct(self, topic: Topic) -> bool:
        """Whether the topic is known to have only subscribers for whom nothing is stored."""
        raise NotImplementedError

    def room_for(self, run: Run, model: Message) -> tuple[i64, i64]:
        """Return how many messages of a direct topic can be sent now, and about how many bytes."""
        raise NotImplementedError

    def publish_run(self, run: Run) -> None:
        """Send a run to the subscribers that `room_for` has just asked. This cannot fail."""
        raise NotImplementedError

    def await_release(self, packet_id: int) -> None:
        """Remember a message of QoS 2 that has just been published, until `release`."""
        raise NotImplementedError

    def is_unreleased(self, packet_id: int) -> bool:
        raise NotImplementedError

    def unreleased_count(self) -> int:
        raise NotImplementedError

    def release(self, packet_id: int) -> bool:
        """Take the client's PUBREL, and return whether the identifier was known."""
        raise NotImplementedError

    def acknowledge(self, kind: i64, packet_id: i64, has_failed: bool) -> None:
        """Take the client's PUBACK, PUBREC or PUBCOMP."""
        raise NotImplementedError

    def subscribe(self, filter: Filter, options: Options) -> None:
        raise NotImplementedError

    def send_retained(self, filters: list[Filter]) -> None:
        """SUBACK has been sent for these, so the retained messages that they are due may follow."""
        raise NotImplementedError

    def unsubscribe(self, filter: Filter) -> bool:
        """Return whether there was such a subscription."""
        raise NotImplementedError

    def drained(self) -> None:
        """The connection is no longer congested."""
        raise NotImplementedError

    def renew(self, login: Login) -> None:
        """Go on with the rights of a new login of the same user."""
        raise NotImplementedError

    def disconnect(self, keeps_will: bool, expiry_seconds: int | None) -> None:
        """Take the client's DISCONNECT. `detach` follows."""
        raise NotImplementedError

    def detach(self, sender: Sender) -> None:
        """The connection has ended. Nothing happens if another has taken the session over."""
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class Sessions:
    """The sessions of a router, and the settings that its connections share."""

    def __init__(self, broker: Broker, receive_maximum: int, keep_alive_seconds: int) -> None:
        self.broker: Final = broker
        self.receive_maximum: Final = receive_maximum
        self.keep_alive_seconds: Final = keep_alive_seconds
        """A client that asks for a longer keep alive is told to use this one. 0 tells none."""
        self.topics: Final = Topics()
        self.plain_templates: Final = [
            Template(flags >> 1, flags & 1 == 1, {}, "") for flags in range(6)
        ]
        """The templates of messages without properties, by the QoS and retain flags of PUBLISH."""

    def split_user_name(self, user_name: str) -> tuple[str, str]:
        """Return the virtual host and the user that a client's user name stands for."""
        raise NotImplementedError

    def open(self, sender: Sender, login: Login, vhost: str, connect: Connect) -> Session:
        """Begin, resume or take over a session. The client identifier is not empty."""
        raise NotImplementedError
