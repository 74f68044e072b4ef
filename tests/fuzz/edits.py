"""Reads a fuzzer's input as edits to a valid conversation, so that most inputs get past framing.

The first byte is left to the target. Each six that follow are one edit: its kind, a step, a place
in that step, and a value.
"""

import copy
import random

import attrs

from tests.fuzz.oddities import ODDITIES, TEXTS

EDIT_BYTES = 6
MOST_EDITS = 12
_REPEATS = 150
_MOST_BYTES = 2**20
_KINDS = (
    *("copy", "move", "drop", "repeat", "spare", "spare", "rename", "remove", "add", "add", "add"),
    *("set_byte", "set_byte", "insert_bytes", "any", "any", "borrow", "borrow", "borrow"),
    *("alike", "alike", "alike", "alike", "nudge", "nudge"),
)


class Script:
    """Steps are nested lists and dicts, and begin with a name.

    `spares` are steps that the conversation lacks. They also give the fields that a step may gain.
    """

    def __init__(self, steps, data, spares=(), extra_values=()):
        self.steps = _copied(steps)
        self.reach_bytes = _MOST_BYTES
        """How far into a step its bytes are changed."""
        self._spares = spares
        self._values = [*ODDITIES, *extra_values]
        self._byte_edits = []
        for how, step, *rest in _edits_in(data):
            edit = getattr(self, f"_{_KINDS[how % len(_KINDS)]}")
            edit(step % len(self.steps), rest[0] << 8 | rest[1], rest[2] << 8 | rest[3])

    def encoded(self, encode):
        """Each step's bytes. One that no encoder can express is left out."""
        bytes_left = _MOST_BYTES
        for number, step in enumerate(self.steps):
            try:
                data = encode(*step)
            except Exception:
                continue
            if (bytes_left := bytes_left - len(data)) < 0:
                return
            yield self.spoiled(number, data)

    def spoiled(self, number, data):
        data = bytearray(data)
        for step, place, new, replaces in self._byte_edits:
            if step == number and data:
                at = place % min(len(data), self.reach_bytes)
                data[at : at + replaces] = new
        return bytes(data)

    def _copy(self, step, place, value):
        self.steps.insert(place % len(self.steps), _copied(self.steps[step]))

    def _move(self, step, place, value):
        self.steps.insert(place % len(self.steps), self.steps.pop(step))

    def _drop(self, step, place, value):
        if len(self.steps) > 1:
            del self.steps[step]

    def _repeat(self, step, place, value):
        if len(self.steps) < _REPEATS and not value % 4:
            self.steps[step:step] = [self.steps[step]] * _REPEATS

    def _spare(self, step, place, value):
        if self._spares:
            self.steps.insert(step + 1, _copied(_pick(self._spares, value)))

    def _set_byte(self, step, place, value):
        self._byte_edits.append((step, place, bytes([value & 255]), 1))

    def _insert_bytes(self, step, place, value):
        self._byte_edits.append((step, place, value.to_bytes(2), value % 3))

    def _rename(self, step, place, value):
        for holder, key in self._place(step, place, dict):
            holder[_pick(TEXTS, value)] = holder.pop(key)

    def _remove(self, step, place, value):
        for holder, key in self._place(step, place):
            del holder[key]

    def _add(self, step, place, value):
        name, fields, *_ = [*self.steps[step], None]
        known = [item for spare in self._spares if spare[0] == name for item in spare[1].items()]
        if known and isinstance(fields, dict) and place % 3:
            key, usual = _pick(known, place // 3)
            fields[key] = self._like(usual, value // 2) if value % 2 else _copied(usual)
        else:
            for holder, _ in self._place(step, place, dict):
                holder[_pick(TEXTS, value)] = _copied(_pick(self._values, value ^ place))

    def _any(self, step, place, value):
        for holder, key in self._place(step, place):
            holder[key] = _copied(_pick(self._values, value))

    def _alike(self, step, place, value):
        for holder, key in self._place(step, place):
            holder[key] = self._like(holder[key], value)

    def _borrow(self, step, place, value):
        """A value from elsewhere in the conversation, such as another link's handle."""
        for holder, key in self._place(step, place):
            others = [h[k] for each in self.steps[:_REPEATS] for h, k in list(_places(each))[1:]]
            kind = type(holder[key])
            holder[key] = _copied(_pick([each for each in others if type(each) is kind], value))

    def _nudge(self, step, place, value):
        for holder, key in self._place(step, place):
            old = holder[key]
            if type(old) is bool:
                holder[key] = not old
            elif type(old) is int:
                holder[key] = old + value % 9 - 4
            elif type(old) in (str, bytes, list):
                cut = value % (len(old) + 1)
                holder[key] = _copied(old[:cut] + old[cut // 2 : cut] * (value % 3))

    def _like(self, old, value):
        alike = [each for each in self._values if type(each) is type(old)]
        return _copied(_pick(alike or self._values, value))

    def _place(self, step, place, kind=object):
        """One place that is not the step's name, or none."""
        places = list(_places(self.steps[step]))[1:]
        places = [each for each in places if isinstance(each[0], kind)]
        return [_pick(places, place)] if places else []


def _edits_in(data):
    ends = range(1 + EDIT_BYTES, len(data) + 1, EDIT_BYTES)
    return [data[end - EDIT_BYTES : end] for end in ends[:MOST_EDITS]]


def _pick(options, number):
    return options[number % len(options)] if options else None


def _copied(value):
    if type(value) is list:
        return [_copied(item) for item in value]
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return copy.deepcopy(value) if attrs.has(type(value)) else value


def _places(value):
    if attrs.has(type(value)):
        for part in attrs.astuple(value, recurse=False):
            yield from _places(part)
    elif type(value) in (dict, list):
        for key in value if type(value) is dict else range(len(value)):
            yield value, key
            yield from _places(value[key])


def chosen(options, data):
    return _pick(options, data[0] if data else 0)


def mutated(data, max_size, seed):
    """For the fuzzer: whole edits come and go, where its own changes would shift them all."""
    source = random.Random(seed)
    first, edits = data[:1] or b"\0", _edits_in(data)
    if source.random() < 0.15:
        first = source.randbytes(1)
    if edits and source.random() < 0.5:
        old = edits.pop(source.randrange(len(edits)))
        if kept := source.choice([0, 2, 4]):
            edits.append(old[:kept] + source.randbytes(EDIT_BYTES - kept))
    edits += [source.randbytes(EDIT_BYTES) for _ in range(source.choice([0, 1, 1, 2, 3]))]
    return (first + b"".join(edits[-MOST_EDITS:]))[:max_size]
