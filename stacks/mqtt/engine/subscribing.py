"""Takes SUBSCRIBE and UNSUBSCRIBE (sections 3.8 and 3.10), a filter at each step."""

import functools
from collections.abc import Iterator

from parleymq.stacks.model.errors import ParleyError

from . import packets, reasons
from .answers import Answers
from .packets import Cursor
from .requests import read_subscriptions, read_unsubscriptions


def subscribe(packet: Cursor, answers: Answers) -> Iterator[None]:
    sender, session = answers.sender, answers.session
    packet_id, wanted = packet.packet_id(), []
    # All are read first, so that a malformed packet has no effect.
    for each in read_subscriptions(packet, sender.table):
        wanted.append(each)
        yield None
    codes, granted, problem = [], [], ""
    for filter, options in wanted:
        try:
            session.subscribe(filter, options)
        except ParleyError as error:
            if not sender.table.refuses_subscriptions:
                raise
            problem = str(error)
            sender.wire.note(problem)
            codes.append(reasons.reason_of(error))
        else:
            codes.append(options.qos)
            granted.append(filter)
        yield None
    sender.answer_request(answers.writer(), packets.SUBACK, packet_id, codes, problem)
    answers.send()
    session.when_safe(functools.partial(session.send_retained, granted))


def unsubscribe(packet: Cursor, answers: Answers) -> Iterator[None]:
    sender = answers.sender
    packet_id, filters = packet.packet_id(), []
    for each in read_unsubscriptions(packet, sender.table):
        filters.append(each)
        yield None
    codes = []
    for filter in filters:
        existed = answers.session.unsubscribe(filter)
        codes.append(reasons.SUCCESS if existed else reasons.NO_SUBSCRIPTION_EXISTED)
        yield None
    told = codes if sender.has_properties else []
    sender.answer_request(answers.writer(), packets.UNSUBACK, packet_id, told, "")
