"""What a fuzz target is: a function of bytes that raises if it has found a fault."""

import collections.abc

import attrs

from tests.fuzz.edits import mutated


@attrs.frozen
class Target:
    run: collections.abc.Callable
    seeds: collections.abc.Callable
    """Gives the inputs that a corpus begins with."""
    is_scripted: bool
    """Whether its input is a list of edits, and not the bytes to be parsed."""

    def changed(self, data, source):
        if self.is_scripted:
            return mutated(data, len(data) + 99, source.random())
        at = source.randrange(len(data) + 1)
        return data[:at] + source.randbytes(source.choice([1, 1, 1, 0, 2])) + data[at + 1 :]


def scripted(variants=1):
    """The input's first byte chooses a variant."""
    firsts = [*range(variants), *range(256 - variants, 256)]
    return lambda run: Target(run, lambda: [bytes([first]) for first in firsts], True)


def raw(seeds):
    return lambda run: Target(run, seeds, False)
