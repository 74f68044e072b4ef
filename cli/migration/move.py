"""Sets up a shovel for each queue and a copy of each stream, and waits until they are done."""

import time
import urllib.parse
from collections.abc import Callable, Mapping
from typing import Any, Final

from parleymq.admin import Admin, Progress
from parleymq.stacks.kit.urls import Url
from parleymq.stacks.model.errors import ConnectionLost, NotFound, PreconditionFailed

from .declare import declare
from .inventory import Inventory, SourceBroker, SourceQueue
from .rabbitmq import ManagementApi
from .streams import StreamCopy

PREFIX: Final = "migrate."

_POLL_SECONDS: Final = 0.5
_FIRST_REPORT_SECONDS: Final = 1
_REPORT_SECONDS: Final = 5
_MAX_QUEUES_NAMED: Final = 5
_WATCHED: Final = ("state", "drained", "moved", "source_messages", "source_consumers", "problem")


class Migration:
    def __init__(
        self,
        admin: Admin,
        source: SourceBroker,
        source_url: str,
        say: Callable[[str], None],
        skip_unsupported: bool,
    ) -> None:
        self._admin = admin
        self._source = source
        self._source_url = source_url
        self._say = say
        self._skip_unsupported = skip_unsupported
        self._shovelled: set[str] = set()
        self._expiring: set[str] = set()
        self._unsupported: set[str] = set()
        self._copies: dict[str, StreamCopy] = {}
        self._counts: dict[str, int] = {}
        """How many messages each queue's shovel has moved, in this run and in earlier ones."""
        self._at_source = 0
        """How many messages the shovels have yet to move, as far as they know."""
        self._staying: dict[str, str] = {}

    def start(self, inventory: Inventory, dry_run: bool = False) -> None:
        """Declare the queues that are new to this migration, and give each a shovel."""
        names = {name for name, queue in inventory.queues.items() if self._is_new(name, queue)}
        copies = self._new_copies({name for name in names if inventory.queues[name].is_stream})
        names -= self._unsupported
        self._unsupported |= declare(
            self._admin, inventory, names, self._say, dry_run, self._skip_unsupported
        )
        for name in sorted(names & self._unsupported):
            self._say(f"skipped {name}: it is not supported")
        names -= self._unsupported
        copies = {name: copy for name, copy in copies.items() if name in names}
        expiring = names & inventory.expiring - copies.keys()
        moving = names - expiring - copies.keys()
        for name in copies:
            self._say(f"{'would copy' if dry_run else 'copying'} the stream {name}")
        for name in sorted(moving):
            self._say(f"{'would move' if dry_run else 'moving'} {name}")
        if expiring:
            self._say(f"delay queues whose messages are moved when due: {len(expiring)}")
        if not dry_run:
            self._define_shovels(moving, inventory)
            self._shovelled |= moving
            self._expiring |= expiring
            self._copies |= copies

    def wait(self, settle: float, timeout: float, show: Callable[[Progress], None]) -> int:
        """Wait until the source stays empty for `settle` seconds. Return the messages moved."""
        began = busy_at = time.monotonic()
        said, report_at, was_empty = "", began + _FIRST_REPORT_SECONDS, False
        while True:
            before = dict(self._counts)
            try:
                left = self._poll()
            except ConnectionLost as error:
                # Either broker may be restarting, which the shovels outlive.
                left = str(error)
            now, moved = time.monotonic(), sum(self._counts.values())
            grown = [name for name, count in self._counts.items() if count != before.get(name)]
            is_empty = not left
            if is_empty and was_empty:
                left = _summary(dict.fromkeys(grown, "messages still arrive in RabbitMQ"))
            was_empty = is_empty
            if left or grown:
                busy_at = now
            elif now - busy_at >= settle:
                for copy in self._copies.values():
                    for line in copy.results():
                        self._say(line)
                if self._staying:
                    self._say(f"left in RabbitMQ: {_summary(self._staying)}")
                return moved
            if left and now - began > timeout:
                raise PreconditionFailed(f"the source is not empty yet; the shovels go on: {left}")
            report = f"moved {moved}; {left}" if self.has_queues() else left
            if left and report != said and now >= report_at:
                self._say(report)
                said, report_at = report, now + _REPORT_SECONDS
            show(self._progress(moved, is_empty))
            time.sleep(_POLL_SECONDS)

    def finish(self) -> None:
        for queue in self._shovels(self._shovelled | self._expiring):
            self._admin.delete(_path(queue))

    def has_queues(self) -> bool:
        return bool(self._shovelled or self._expiring)

    def has_streams(self) -> bool:
        return bool(self._copies)

    def _progress(self, moved: int, is_empty: bool) -> Progress:
        """A stream's offsets count as its messages."""
        positions = [copy.position() for copy in self._copies.values()]
        done = moved + sum(at for at, _ in positions)
        total = moved + self._at_source + sum(end for _, end in positions)
        stage = "waiting for latecomers after" if is_empty and total else "migrating"
        return Progress(
            router=self._admin.name, stage=stage, done=done, total=total, unit="messages"
        )

    def _new_copies(self, streams: set[str]) -> dict[str, StreamCopy]:
        copies = {}
        for name in sorted(streams):
            assert isinstance(self._source, ManagementApi)
            copy = StreamCopy(self._admin, self._source, name)
            if obstacle := copy.obstacle():
                self._say(f"skipped {name}: {obstacle}")
                self._unsupported.add(name)
            else:
                copies[name] = copy
        return copies

    def _is_new(self, name: str, queue: SourceQueue) -> bool:
        known = (self._shovelled, self._expiring, self._unsupported, self._copies)
        return not queue.why_it_stays and not any(name in names for names in known)

    def _define_shovels(self, queues: set[str], inventory: Inventory) -> None:
        """Create a shovel for each queue, or update the one that an earlier run left."""
        existing = self._shovels(queues)
        for queue in sorted(queues):
            change = self._admin.set if queue in existing else self._admin.create
            change(
                _path(queue),
                source_url=self._source_url,
                source_queue=queue,
                destination_queue=queue,
                keep_routing=True,
                trust_user_id=True,
                lossless=True,
                source_ttl_ms=inventory.ttls_ms[queue],
                paused=False,
            )

    def _poll(self) -> str:
        """Update the counts, and describe what is left at the source: "" if it is empty."""
        shovels = self._shovels(self._shovelled)
        if gone := self._shovelled - shovels.keys():
            raise NotFound(f"the shovel of queue {min(gone)!r} was deleted")
        self._counts = {queue: shovel["moved"] for queue, shovel in shovels.items()}
        self._at_source = sum(shovel["source_messages"] or 0 for shovel in shovels.values())
        reasons = {queue: why for queue, it in shovels.items() if (why := _why_not_empty(it))}
        reasons |= {name: news for name, copy in self._copies.items() if (news := copy.step())}
        return _summary(reasons or self._still_at_source())

    def _still_at_source(self) -> dict[str, str]:
        queues = self._source.queues()
        if new := [name for name, queue in queues.items() if self._is_new(name, queue)]:
            self.start(self._source.inventory())
            return dict.fromkeys(new, "it is new in RabbitMQ")
        left, self._staying = {}, {}
        for name, queue in queues.items():
            if not queue.messages or name in self._copies:
                continue
            if name in self._shovelled:
                left[name] = f"RabbitMQ still counts {queue.messages}"
            elif name in self._expiring:
                left[name] = f"{queue.messages} not due yet"
            else:
                self._staying[name] = f"{queue.messages}, since it was skipped"
        return left

    def _shovels(self, queues: set[str]) -> dict[str, dict[str, Any]]:
        """Return the state of these queues' shovels, by queue name."""
        rows = {row["name"]: row for row in self._admin.list("/shovels", _WATCHED)}
        return {name: rows[PREFIX + name] for name in sorted(queues) if PREFIX + name in rows}


def url_with_password(text: str, source: Url) -> str:
    """Put the password into the URL, since the router cannot read a password file here."""
    scheme, _, rest = text.strip().partition("://")
    rest, _, query = rest.partition("?")
    authority, slash, vhost = rest.partition("/")
    login = ":".join(urllib.parse.quote(part, safe="") for part in (source.user, source.password))
    options = [pair for pair in urllib.parse.parse_qsl(query) if pair[0] != "password_file"]
    url = f"{scheme}://{login}@{authority.rpartition('@')[2]}{slash}{vhost}"
    return f"{url}?{urllib.parse.urlencode(options)}" if options else url


def _path(queue: str) -> str:
    return f"/shovels/{PREFIX}{queue}"


def _summary(reasons: Mapping[str, str]) -> str:
    named = [f"{queue}: {reason}" for queue, reason in reasons.items()][:_MAX_QUEUES_NAMED]
    more = len(reasons) - _MAX_QUEUES_NAMED
    return "; ".join(named) + (f"; and {more} more queues" if more > 0 else "")


def _why_not_empty(shovel: Mapping[str, Any]) -> str:
    reasons = [shovel["problem"]]
    if shovel["state"] != "running":
        return str(shovel["problem"] or shovel["state"])
    if not shovel["drained"]:
        reasons.insert(0, f"{shovel['source_messages'] or 'a few'} to go")
    if (shovel["source_consumers"] or 0) > 1:
        reasons.append("other consumers are still there, and may hold messages")
    return ", ".join(filter(None, reasons))
