"""Sets up a shovel for each queue, and watches them until the source is empty."""

import time
import urllib.parse
from collections.abc import Callable, Mapping
from typing import Any, Final

from parleymq.admin import Admin
from parleymq.stacks.kit.urls import Url
from parleymq.stacks.model.errors import ConnectionLost, NotFound, PreconditionFailed

from .rabbitmq import Survey

PREFIX: Final = "migrate."

_POLL_SECONDS: Final = 0.5
_FIRST_REPORT_SECONDS: Final = 1
_REPORT_SECONDS: Final = 5
_NAMED: Final = 5
_WATCHED: Final = ("state", "drained", "moved", "source_messages", "source_consumers", "problem")


class Move:
    def __init__(self, admin: Admin, survey: Survey, say: Callable[[str], None]) -> None:
        self._admin = admin
        self._survey = survey
        self._say = say
        self._moved = 0
        self._last_counts: dict[str, int] = {}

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
        existing = self._shovels(self._survey.queues)
        for queue in self._survey.queues:
            values = {"source_url": source_url, "source_queue": queue, "destination_queue": queue}
            change = self._admin.set if queue in existing else self._admin.create
            change(_path(queue), **values, keep_routing=True, trust_user_id=True, paused=False)

    def wait(self, depths: Callable[[], Mapping[str, int]], settle: float, timeout: float) -> int:
        """Until nothing has been left for `settle` seconds. Returns how many were moved."""
        began = busy_at = time.monotonic()
        said, report_at = "", began + _FIRST_REPORT_SECONDS
        while True:
            before = self._moved
            try:
                left = self._look(depths)
            except ConnectionLost as error:
                # Either broker may be restarting, which the shovels outlive.
                left = str(error)
            now = time.monotonic()
            if left or self._moved != before:
                busy_at = now
            elif now - busy_at >= settle:
                return self._moved
            if left and now - began > timeout:
                raise PreconditionFailed(f"the source is not empty yet; the shovels go on: {left}")
            report = f"moved {self._moved}; {left}"
            if left and report != said and now >= report_at:
                self._say(report)
                said, report_at = report, now + _REPORT_SECONDS
            time.sleep(_POLL_SECONDS)

    def finish(self) -> None:
        for queue in self._shovels(self._survey.queues + self._survey.expiring):
            self._admin.delete(_path(queue))

    def _look(self, depths: Callable[[], Mapping[str, int]]) -> str:
        """Count what was moved since the last look, and say what is left."""
        shovels = self._shovels(self._survey.queues)
        if gone := set(self._survey.queues) - shovels.keys():
            raise NotFound(f"the shovel of queue {min(gone)!r} was deleted")
        for queue, shovel in shovels.items():
            # A shovel counts from zero after a restart.
            count, last = shovel["moved"], self._last_counts.get(queue, 0)
            self._moved += count - last if count >= last else count
            self._last_counts[queue] = count
        reasons = {queue: why for queue, it in shovels.items() if (why := _why_not_empty(it))}
        return _some(reasons or self._still_counted(depths()))

    def _still_counted(self, depths: Mapping[str, int]) -> dict[str, str]:
        survey = self._survey
        texts = dict.fromkeys(survey.queues, "RabbitMQ still counts {}")
        texts |= dict.fromkeys(survey.expiring, "{} not due yet")
        return {name: text.format(depths[name]) for name, text in texts.items() if depths.get(name)}

    def _shovels(self, queues: list[str]) -> dict[str, dict[str, Any]]:
        """By queue."""
        rows = {row["name"]: row for row in self._admin.list("/shovels", _WATCHED)}
        return {name: rows[PREFIX + name] for name in queues if PREFIX + name in rows}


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


def _some(reasons: Mapping[str, str]) -> str:
    named = [f"{queue}: {reason}" for queue, reason in reasons.items()][:_NAMED]
    more = len(reasons) - _NAMED
    return "; ".join(named) + (f"; and {more} more queues" if more > 0 else "")


def _why_not_empty(shovel: Mapping[str, Any]) -> str:
    if shovel["problem"] or shovel["state"] != "running":
        return str(shovel["problem"] or shovel["state"])
    if not shovel["drained"]:
        return f"{shovel['source_messages'] or 'a few'} to go"
    if shovel["source_consumers"] > 1:
        return "other consumers are still there, and may hold messages"
    return ""
