"""Turns what a caller gave for an entity, a name or a path, into the one that is needed."""

import contextlib
from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.mgmt.engine.paths import Path
from parleymq.stacks.model.errors import AccessRefused, NotFound, PreconditionFailed

_QUEUES: Final = "queues"


class Names:
    def __init__(self, read: Callable[[str, str], Any]) -> None:
        """`read` takes an operation and a path, and returns the router's answer."""
        self._read = read

    def path(self, text: str, command: str = "", changes: bool = False) -> Path:
        """Resolve a path, whose first slash may be left out, or a bare name.

        A bare name is a queue's, unless queues lack the command. Only what changes nothing looks
        further when there is no such queue, so that a slip never hits another kind of entity.
        """
        if text.startswith("/") or text in ("", "."):
            return Path().join(text)
        as_path, declared = Path.parse(f"/{text}"), self._read("describe", "/")
        if command:
            declared = [each for each in declared if _command(each, command)]
            changes = any(_command(each, command)["changes"] for each in declared)
            if not declared:
                return as_path
        for each in declared:
            if each["name"] == as_path.collection and (
                as_path.name or each["single"] or not command
            ):
                return as_path
        places = [Path(each["name"], text) for each in declared if not each["single"]]
        queue = Path(_QUEUES, text)
        if queue in places and self.exists(queue):
            return queue
        found = [place for place in places if self.exists(place)]
        if len(found) == 1 and not (changes and queue in places):
            return found[0]
        if found:
            meant = " or ".join(repr(str(place)) for place in found)
            raise PreconditionFailed(f"no queue is named {text!r}; for {meant}, give that path")
        if command:
            return queue if queue in places or not places else places[0]
        try:
            self._read("describe", str(as_path))
        except NotFound as error:
            raise NotFound(f"nothing is named {text!r}, and {error}") from error
        return as_path

    def new_path(self, text: str) -> Path:
        """Resolve the path of an entity to create. A bare name without a slash is a queue's."""
        if "/" not in text and text not in ("", ".") and not self._is_collection(text):
            return Path(_QUEUES, text)
        return Path().join(text)

    def of(self, collection: str, text: str) -> Path:
        """Resolve the name of one of the collection's entities, or any entity's path.

        A name may itself look like a path. It is taken as a name if that entity exists.
        """
        named, (first, _, rest) = Path(collection, text), text[1:].partition("/")
        if text.startswith("/") and rest and self._is_collection(first) and not self.exists(named):
            return Path(first, rest)
        return named

    def name(self, text: str, *collections: str) -> str:
        """Return the name of an entity, which must belong to one of the collections."""
        path = self.of(collections[0], text)
        if path.collection not in collections:
            raise PreconditionFailed(f"{text!r} is not in /{collections[0]}")
        return path.name

    def exists(self, path: Path) -> bool:
        with contextlib.suppress(NotFound, AccessRefused):
            self._read("get", str(path))
            return True
        return False

    def _is_collection(self, name: str) -> bool:
        try:
            return bool(name and self._read("describe", f"/{name}"))
        except NotFound:
            return False
        except AccessRefused:
            return True


def _command(collection: dict[str, Any], name: str) -> Any:
    return next((each for each in collection["commands"] if each["name"] == name), None)
