"""Paths in the tree: `/`, `/queues` and `/queues/NAME`.

All that follows the second slash is the name, so a name needs no escape: `/vhosts//` is vhost `/`.
"""

from typing import Self

import attrs

from parleymq.stacks.model.errors import PreconditionFailed


@attrs.frozen
class Path:
    collection: str = ""
    name: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        collection, _, name = text[1:].partition("/")
        if not text.startswith("/") or (name and not collection):
            raise PreconditionFailed(f"{text!r} is not a path such as /queues or /queues/NAME")
        return cls(collection, name)

    def join(self, text: str) -> "Path":
        """Resolve a path relative to this one. `..` goes up."""
        path = self
        while text == ".." or text.startswith("../"):
            path, text = type(self)(path.collection if path.name else ""), text[3:]
        if text.startswith("/"):
            return self.parse(text)
        if text in ("", "."):
            return path
        return Path(path.collection, text) if path.collection else self.parse(f"/{text}")

    def __str__(self) -> str:
        return f"/{self.collection}/{self.name}" if self.name else f"/{self.collection}"
