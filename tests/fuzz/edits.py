"""Reads a fuzzer's input as edits to a valid conversation, so that most inputs get past a login."""

import copy
import datetime
import decimal
import uuid

import attrs

EDIT_BYTES = 6
MOST_EDITS = 8
NUMBERS = [0, 1, 2, 3, -1, 255, 256, 65535, 65536, -(2**63)] + [
    2**bits + step for bits in (31, 32, 62, 63, 64) for step in (-1, 0)
]
TEXTS = [
    *("", " ", "q", "x", "dead", "/", "#", "*.#", "@", "q@", "q@other", "q@router1", "topic:"),
    *("topic:a.#", "amq.topic", "amq.rabbitmq.reply-to", "amq.rabbitmq.reply-to.x", "\0", "%s{"),
    *("é" * 127, "é" * 200, "n" * 255, "n" * 70_000, "²", "-1", "9" * 30, "9" * 5000, "(", "[a-"),
    *("/queues/", "/queues/%ff", "/exchanges/x/", "x-death", "x-parleymq-original", "CC", "BCC"),
    *("x-delivery-count", "x-opt-delivery-delay", "a{99999999999}", "smqp://[", "jndi"),
]
OTHERS = [
    *(None, True, False, 1.5, 1e308, float("nan"), float("inf"), b"", b"\xff", b"\xc1" * 300),
    *([], [[]], [None], ["q", 1], [{}], [b"\xff"], {}, {"": None}, {1: 2}, {b"\xff": {}}),
    *(decimal.Decimal(text) for text in ("1.5", "NaN", "sNaN", "1e9999", "-1e-300")),
    uuid.UUID(int=7),
    *(datetime.datetime(year, 1, 2, tzinfo=datetime.UTC) for year in (1, 2000, 9999)),
]


class Script:
    """Steps are nested lists and dicts. The first byte of the input is left to the target."""

    def __init__(self, steps, data, extra_values=()):
        self.steps = copy.deepcopy(steps)
        self._values = [*NUMBERS, *TEXTS, *OTHERS, *extra_values]
        self._byte_edits = []
        for at in range(1, min(len(data) - EDIT_BYTES + 1, MOST_EDITS * EDIT_BYTES), EDIT_BYTES):
            how, step, *rest = data[at : at + EDIT_BYTES]
            self._edit(how % 12, step, rest[0] << 8 | rest[1], rest[2] << 8 | rest[3])

    def encoded(self, encode):
        """Each step's bytes. One that no encoder can express is left out."""
        for number, step in enumerate(self.steps):
            try:
                data = encode(*step)
            except Exception:
                continue
            yield self.spoiled(number, data)

    def spoiled(self, number, data):
        data = bytearray(data)
        for step, place, value in self._byte_edits:
            if step % len(self.steps) == number and data:
                data[place % len(data)] = value & 255
        return bytes(data)

    def _edit(self, how, step, place, value):
        steps = self.steps
        number = step % len(steps)
        if how == 0:
            steps.insert(place % len(steps), copy.deepcopy(steps[number]))
        elif how == 1:
            steps.insert(place % len(steps), steps.pop(number))
        elif how <= 3:
            self._byte_edits.append((step, place, value))
        elif places := list(_places(steps[number]))[1:]:
            holder, key = places[place % len(places)]
            alike = [each for each in self._values if type(each) is type(holder[key])]
            values = alike if alike and how >= 8 else self._values
            if how == 4 and isinstance(holder, dict):
                holder[TEXTS[value % len(TEXTS)]] = holder.pop(key)
            else:
                holder[key] = copy.deepcopy(values[value % len(values)])


def _places(value):
    if attrs.has(type(value)):
        for part in attrs.astuple(value, recurse=False):
            yield from _places(part)
    elif isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def chosen(options, data):
    return options[data[0] % len(options) if data else 0]
