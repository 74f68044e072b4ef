"""Sets up a shovel for each queue, and watches them until the source is empty."""

import time
import urllib.parse
from collections.abc import Callable, Mapping
from typing import Any, Final

from parleymq.admin import Admin
from parleymq.stacks.kit.urls import Url
from parleymq.stacks.model.errors import NotFound, PreconditionFailed

from .rabbitmq import Survey

PREFIX: Final = "migrate."

_POLL_SECONDS: Final = 0.5
_REPORT_SECONDS: Final = 5
_NAMED: Final = 5
_WATCHED: Final = ("state", "drained", "moved", "source_messages", "source_consumers", "problem")


class Move:
    def __init__(self, admin: Admin, survey: Survey, say: Callable[[str], None]) -> None:
        self._admin = admin
        self._survey = survey
        self._say = say

    def prepare(self, dry_run: bool, skip_unsupported: bool) -> None:
        """Declare what is missing here. What exists stays as it is."""
        missing = dict(self._survey.definitions)
        for kind in missing.keys() - {"bindings"}:
            here = {row["name"] for row in self._admin.list(f"/{kind}")}
            missing[kind] = [item for item in missing[kind] if item["name"] not in here]
        if any(missing.values()):
            done = self._admin.import_definitions(missing, dry_run, skip_unsupported)
            for line in done.unsupported:
                self._say(f"not supported: {line}")

    def start(self, source_url: str) -> None:
        """Shovels of an earlier run are taken over."""
        existing = self._shovels()
        for queue in self._survey.queues:
            values = {"source_url": source_url, "source_queue": queue, "destination_queue": queue}
            change = self._admin.set if queue in existing else self._admin.create
            change(_path(queue), **values, keep_routing=True, trust_user_id=True, paused=False)

    def wait(self, depths: Callable[[], Mapping[str, int]], settle: float, timeout: float) -> int:
        """Until nothing has been left for `settle` seconds. Returns how many were moved."""
        began = busy_at = time.monotonic()
        moved, said, said_at = 0, "", 0.0
        while True:
            shovels, now, before = self._shovels(), time.monotonic(), moved
            if gone := set(self._survey.queues) - shovels.keys():
                raise NotFound(f"the shovel of queue {min(gone)!r} was deleted")
            moved = sum(shovel["moved"] for shovel in shovels.values())
            left = _left(shovels, {}) or _left(shovels, depths())
            if left or moved != before:
                busy_at = now
            elif now - busy_at >= settle:
                return moved
            if left and now - began > timeout:
                raise PreconditionFailed(f"the source is not empty yet; the shovels go on: {left}")
            report = f"moved {moved}; {left}"
            if left and report != said and now - max(said_at, began - 4) >= _REPORT_SECONDS:
                self._say(report)
                said, said_at = report, now
            time.sleep(_POLL_SECONDS)

    def finish(self) -> None:
        for queue in self._survey.queues:
            self._admin.delete(_path(queue))

    def _shovels(self) -> dict[str, dict[str, Any]]:
        """By queue."""
        rows = {row["name"]: row for row in self._admin.list("/shovels", _WATCHED)}
        return {name: rows[PREFIX + name] for name in self._survey.queues if PREFIX + name in rows}


def for_router(text: str, source: Url) -> str:
    """The URL with the password in it: the router cannot read a file of this machine."""
    scheme, _, rest = text.strip().partition("://")
    rest, _, query = rest.partition("?")
    authority, slash, vhost = rest.partition("/")
    login = ":".join(urllib.parse.quote(part, safe="") for part in (source.user, source.password))
    options = [pair for pair in urllib.parse.parse_qsl(query) if pair[0] != "password_file"]
    url = f"{scheme}://{login}@{authority.rpartition('@')[2]}{slash}{vhost}"
    return f"{url}?{urllib.parse.urlencode(options)}" if options else url


def _path(queue: str) -> str:
    return f"/shovels/{PREFIX}{queue}"


def _left(shovels: Mapping[str, Mapping[str, Any]], depths: Mapping[str, int]) -> str:
    reasons = [
        f"{queue}: {reason}"
        for queue, shovel in shovels.items()
        if (reason := _why_not_empty(shovel, depths.get(queue, 0)))
    ]
    more = len(reasons) - _NAMED
    return "; ".join(reasons[:_NAMED]) + (f"; and {more} more queues" if more > 0 else "")


def _why_not_empty(shovel: Mapping[str, Any], depth: int) -> str:
    if shovel["problem"] or shovel["state"] != "running":
        return str(shovel["problem"] or shovel["state"])
    if not shovel["drained"]:
        return f"{shovel['source_messages'] or 'a few'} to go"
    if shovel["source_consumers"] > 1:
        return "other consumers are still there, and may hold messages"
    return f"RabbitMQ still counts {depth}" if depth else ""
