# parleymq: compiled
"""Takes one connection's PUBLISH packets (section 3.3).

A topic, or flags and properties, with the same bytes as the last packet's are not parsed again.
"""

from __future__ import annotations

import functools
from typing import Final

from mypy_extensions import i64

from parleymq.stacks.kit.parking import Parking
from parleymq.stacks.model.errors import ParleyError, ProtocolError
from parleymq.stacks.model.message import Message

from .answers import Answers
from .conversion import Template
from .packets import DUP, PUBACK, PUBLISH, PUBREC, RETAIN, Cursor, write_acknowledgement
from .ports import Sessions
from .properties import SUBSCRIPTION_IDENTIFIER, TOPIC_ALIAS, Properties
from .reasons import (
    RECEIVE_MAXIMUM_EXCEEDED,
    TOPIC_ALIAS_INVALID,
    MqttError,
    malformed,
    reason_of,
)
from .requests import read_properties_of
from .runs import UNLIKE, Run
from .sender import MAX_ALIASES
from .topics import Topic

_PARKED_OVERHEAD_BYTES: Final = 400
_MAX_KEPT_BYTES: Final = 1024
"""Longer topics and properties are parsed each time, so that an idle connection stays small."""
_ALIAS_BYTES: Final = 512
_NO_TOPIC: Final = Topic("/")
_NO_ALIAS: Final = -1
_SINGLES_AFTER_NO_RUN: Final = 16
"""Asking every subscriber for room is costly, so it is not tried again at once."""


class Publishing:
    def __init__(self, sessions: Sessions, answers: Answers) -> None:
        self.alias_bytes = 0
        self._sessions: Final = sessions
        self._broker: Final = sessions.broker
        self._answers: Final = answers
        self._session: Final = answers.session
        self._sender: Final = answers.sender
        self._max_bytes: Final[i64] = sessions.broker.limits.max_message_bytes
        self._singles_left: i64 = 0
        self._parking: Parking | None = None
        self._aliases: dict[int, Topic] | None = None
        self._name = b""
        self._topic = _NO_TOPIC
        # What the last packet with properties said.
        self._flags: i64 = -1
        self._packed = b""
        self._alias = _NO_ALIAS
        self._template = sessions.plain_templates[0]

    def on_publish(self, data: bytes, begin: i64, start: i64, end: i64) -> i64:
        """Take the packet at `begin`, and perhaps more. Return where the next one begins."""
        if self._parking is None and not len(self._broker.blocked):
            return self._take(data, begin, start, end)
        if self._parking is None:
            self._parking = Parking(self._sender.wire, self._broker)
        work = functools.partial(self._take_parked, data[begin:end], start - begin)
        self._parking.park(work, end - begin + _PARKED_OVERHEAD_BYTES)
        return end

    def unblock(self) -> None:
        if self._parking is not None:
            self._parking.release(self._released_some)

    def close(self) -> None:
        if self._parking is not None:
            self._parking.close()

    def _released_some(self) -> None:
        if self._parking is not None and not self._parking.is_holding():
            self._parking = None
        self._answers.send()

    def _take_parked(self, packet: bytes, start: int) -> None:
        self._take(packet, 0, start, len(packet))

    def _take(self, data: bytes, begin: i64, start: i64, end: i64) -> i64:
        flags = i64(data[begin]) & 15
        qos, may_run = flags >> 1 & 3, not flags & (DUP | RETAIN)
        if qos == 3 or (flags & DUP and not qos):
            raise malformed("PUBLISH has QoS 3, or is a duplicate at QoS 0")
        flags &= 7
        name_end = start + 2
        if name_end <= end:
            name_end += i64(data[start]) << 8 | i64(data[start + 1])
        position = name_end + 2 if qos else name_end
        has_properties = self._sender.has_properties
        if position > end or (has_properties and position == end):
            raise malformed("a field runs past its end")
        packet_id: i64 = 0
        if qos:
            packet_id = i64(data[name_end]) << 8 | i64(data[name_end + 1])
            if not packet_id:
                raise malformed("its packet identifier is 0")
        name = data[start + 2 : name_end]
        if has_properties and data[position]:
            packet = Cursor(data, position, end)
            template = self._read_properties(flags, packet)
            if self._alias == _NO_ALIAS:
                topic = self._topic_of(name)
            else:
                topic, may_run = self._aliased(name), False
            if topic.is_long:
                template = self._long_template(flags, Cursor(data, position, end), topic)
            position = packet.position
        else:
            template, topic = self._sessions.plain_templates[flags], self._topic_of(name)
            if topic.is_long:
                template = Template(qos, flags & RETAIN != 0, {}, topic.name)
            if has_properties:
                position += 1
        now_ms = self._sender.wire.now_ms() if template.expires() else 0
        if self._singles_left:
            self._singles_left -= 1
        elif may_run and self._session.is_direct(topic):
            run = Run(data, begin, start, position, has_properties, self._max_bytes)
            self._take_run(run, template.message(topic, b"", now_ms))
            if run.count:
                return run.end
            self._singles_left = _SINGLES_AFTER_NO_RUN
        if qos == 2 and self._is_repeat(packet_id):
            write_acknowledgement(self._answers.writer(), PUBREC, packet_id)
        else:
            message = template.message(topic, data[position:end], now_ms)
            self._publish(message, topic, flags, packet_id)
        return end

    def _take_run(self, run: Run, model: Message) -> None:
        session, qos = self._session, run.qos
        most, most_bytes = session.room_for(run, model)
        if qos == 2 and self._sender.has_properties:
            most = min(most, i64(self._sessions.receive_maximum - session.unreleased_count()))
        last_begin = run.begin + most_bytes
        while run.count < most and run.end <= last_begin:
            packet_id = run.peek()
            if packet_id == UNLIKE or (qos == 2 and session.is_unreleased(packet_id)):
                break
            run.accept()
            if qos == 2:
                session.await_release(packet_id)
            if qos:
                write_acknowledgement(self._answers.writer(), _answer_to(qos), packet_id)
        if run.count:
            session.publish_run(run)

    def _publish(self, message: Message, topic: Topic, flags: i64, packet_id: i64) -> None:
        qos = flags >> 1
        kind = _answer_to(qos)
        try:
            reason = self._session.publish(message, topic, qos, flags & RETAIN != 0)
        except ParleyError as error:
            if not qos or not self._sender.has_properties:
                raise
            self._sender.wire.note(str(error))
            out = self._answers.writer()
            self._sender.acknowledge(out, kind, packet_id, reason_of(error), str(error))
            return
        if not qos:
            return
        if qos == 2:
            self._session.await_release(packet_id)
        if reason:
            self._sender.acknowledge(self._answers.writer(), kind, packet_id, reason, "")
        else:
            write_acknowledgement(self._answers.writer(), kind, packet_id)

    def _is_repeat(self, packet_id: int) -> bool:
        if self._session.is_unreleased(packet_id):
            return True
        most = self._sessions.receive_maximum
        if self._sender.has_properties and self._session.unreleased_count() >= most:
            raise MqttError(RECEIVE_MAXIMUM_EXCEEDED, f"more than {most} messages await PUBREL")
        return False

    def _topic_of(self, name: bytes) -> Topic:
        if not len(name):
            raise ProtocolError("PUBLISH has neither a topic nor an alias")
        if name == self._name:
            return self._topic
        topic = self._sessions.topics.named(name)
        if len(name) <= _MAX_KEPT_BYTES:
            self._name, self._topic = name, topic
        return topic

    def _aliased(self, name: bytes) -> Topic:
        alias = self._alias
        if not 0 < alias <= MAX_ALIASES:
            raise MqttError(TOPIC_ALIAS_INVALID, f"a topic alias must be from 1 to {MAX_ALIASES}")
        if self._aliases is None:
            self._aliases = {}
        topic = self._aliases.get(alias)
        if len(name):
            self.alias_bytes += _ALIAS_BYTES if topic is None else -3 * len(topic.field)
            topic = self._aliases[alias] = self._topic_of(name)
            self.alias_bytes += 3 * len(topic.field)
        elif topic is None:
            raise ProtocolError(f"the topic alias {alias} has not been set")
        return topic

    def _read_properties(self, flags: i64, packet: Cursor) -> Template:
        start = packet.position
        packet.skip(packet.variable_integer())
        packed = packet.data[start : packet.position]
        if flags == self._flags and packed == self._packed:
            return self._template
        found = self._parse(Cursor(packed, 0, len(packed)))
        template = Template(flags >> 1, flags & RETAIN != 0, found, "")
        self._flags, self._alias = -1, found.get(TOPIC_ALIAS, _NO_ALIAS)
        if len(packed) <= _MAX_KEPT_BYTES:
            self._flags, self._packed, self._template = flags, packed, template
        return template

    def _long_template(self, flags: i64, packet: Cursor, topic: Topic) -> Template:
        return Template(flags >> 1, flags & RETAIN != 0, self._parse(packet), topic.name)

    def _parse(self, packet: Cursor) -> Properties:
        found = read_properties_of(PUBLISH, packet, self._sender.table)
        if SUBSCRIPTION_IDENTIFIER in found:
            raise ProtocolError("a client's PUBLISH may not have a subscription identifier")
        return found


def _answer_to(qos: i64) -> i64:
    return PUBREC if qos == 2 else PUBACK
