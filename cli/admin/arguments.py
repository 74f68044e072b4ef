"""Sorts a command's words into positional and named arguments."""

from collections.abc import Collection, Sequence

import attrs

from .language import UsageError, Word


@attrs.define
class Arguments:
    positional: list[str]
    named: dict[str, str]
    spellings: dict[str, str] = attrs.field(factory=dict)
    """How each name was typed."""

    @classmethod
    def of(cls, words: Sequence[Word], flags: Collection[str]) -> "Arguments":
        """Parse the words. `key=value` equals `--key value`, and a flag needs no value."""
        arguments, rest = cls([], {}), list(words)
        while rest:
            word = rest.pop(0)
            arguments.spellings[word.key] = word.spelling
            if not word.key:
                arguments.positional.append(word.text)
            elif not word.option:
                arguments.give(word.key, word.text)
            elif word.key in flags:
                arguments.give(word.key, "true")
            elif rest and not rest[0].key:
                arguments.give(word.key, rest.pop(0).text)
            else:
                raise UsageError(f"{word.spelling} is unknown, or needs a value")
        return arguments

    def give(self, name: str, value: str) -> None:
        if self.named.setdefault(name, value) != value:
            raise UsageError(f"{self._spelt(name)} is given twice")

    def take(self, what: str, default: str | None = None) -> str:
        if self.positional:
            return self.positional.pop(0)
        if default is None:
            raise UsageError(f"{what} is missing")
        return default

    def flag(self, name: str) -> bool:
        value = self.named.pop(name, "false")
        if value not in ("true", "false"):
            raise UsageError(f"{self._spelt(name)} must be true or false")
        return value == "true"

    def finish(self) -> None:
        """Refuse unused arguments. The error omits their values, which may be passwords."""
        if self.named:
            raise UsageError(f"this command takes no {self._spelt(min(self.named))}")
        self.finish_positional()

    def finish_positional(self) -> None:
        if self.positional:
            raise UsageError("there are too many words; put a name with spaces in quotes")

    def _spelt(self, name: str) -> str:
        return self.spellings.get(name, name)


def whole_number(text: str, what: str) -> int:
    if not text.isdecimal() or len(text) > 18:
        raise UsageError(f"{what} must be a whole number, not {text!r}")
    return int(text)


def seconds(text: str, what: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or float(text) > 10**6:
        raise UsageError(f"{what} must be a number of seconds, not {text!r}")
    return float(text)
