"""A `ToolSession` runs the requests and watches of one tool that has logged in."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Final

import attrs

from parleymq.stacks.mgmt.engine.changes import Changes
from parleymq.stacks.mgmt.engine.paths import Path
from parleymq.stacks.mgmt.engine.sealed import MAX_VALUE_BYTES
from parleymq.stacks.mgmt.engine.server import ServerEnd, ToolRequest
from parleymq.stacks.model.errors import (
    AccessRefused,
    ConnectionForced,
    InternalError,
    LimitExceeded,
    ParleyError,
    PreconditionFailed,
    Unsupported,
)
from parleymq.swiftlets.auth.principal import Principal
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from . import values
from .call import Call, ToolVisit
from .model import fixed
from .packing import packed, unpacked
from .relay import Relay, RelayedLines
from .tree import Tree

log = logging.getLogger("parleymq.mgmt")

_MAX_TASKS: Final = 32
_MAX_HELD_BYTES: Final = 2 * MAX_VALUE_BYTES
_MIN_INTERVAL_MS: Final = 50
_SYNC_POLL_SECONDS: Final = 0.25
_CONGESTION_POLL_SECONDS: Final = 0.01
_FILTER: Final = (fixed("properties", list, ""), fixed("match", str, ""))
_RUN: Final = (fixed("command", str, ""), fixed("values", dict, ""), fixed("progress", bool, ""))
_PROGRESS_MS: Final = 100


class ToolSession:
    def __init__(
        self, kernel: Kernel, tree: Tree, relay: Relay, end: ServerEnd, principal: Principal
    ) -> None:
        self._kernel = kernel
        self._tree = tree
        self._relay = relay
        self._end = end
        self._principal = principal
        self._visit = ToolVisit(
            peer=end.wire.peer, stack=end.stack.name, routed=relay.carries(end.wire)
        )
        self._requests: dict[int, asyncio.Task[None]] = {}
        self._watches: dict[int, asyncio.Task[None]] = {}
        self._held_bytes = 0
        relayed = RelayedLines(relay, end)
        self.call, self.relay, self.hang_up = relayed.call, relayed.relay, relayed.hang_up
        self._visit.cleanup.callback(relayed.close)

    def request(self, operation: str, request: ToolRequest) -> None:
        self._start(self._requests, request, self._answer(operation, request))

    def watch(self, request: ToolRequest, interval_ms: int) -> None:
        seconds = max(interval_ms, _MIN_INTERVAL_MS) / 1000
        self._start(self._watches, request, self._push(request, seconds))

    def unwatch(self, id: int) -> None:
        if id in self._watches:
            self._watches[id].cancel()

    def is_working(self) -> bool:
        return bool(self._requests)

    def close(self) -> None:
        for task in (*self._requests.values(), *self._watches.values()):
            task.cancel()
        self._visit.cleanup.close()

    def _start(
        self,
        tasks: dict[int, asyncio.Task[None]],
        request: ToolRequest,
        work: Coroutine[Any, Any, None],
    ) -> None:
        id, size = request.id, len(request.arguments)
        if len(tasks) >= _MAX_TASKS or id in tasks:
            work.close()
            raise LimitExceeded(f"a tool is limited to {_MAX_TASKS} distinct requests at once")
        if self._held_bytes + size > _MAX_HELD_BYTES:
            work.close()
            raise LimitExceeded(f"a tool's requests are limited to {_MAX_HELD_BYTES} bytes at once")
        self._held_bytes += size

        def ended(task: asyncio.Task[None]) -> None:
            del tasks[id]
            self._held_bytes -= size
            if not task.cancelled() and (error := task.exception()) is not None:
                if not isinstance(error, ParleyError):
                    log.error("%s: a request failed", self._visit.peer, exc_info=error)
                    error = InternalError(f"the router failed on this request: {error!r}")
                self._end.refuse(id, error)

        tasks[id] = asyncio.get_running_loop().create_task(work)
        tasks[id].add_done_callback(ended)

    def _call(self, request: ToolRequest) -> Call:
        """Each request runs with the rights that the principal has at that time."""
        current = self._principal.current()
        if current is None and self._principal.expires_at_ms is not None:
            # A tool connects again after this error, with a fresh token.
            raise ConnectionForced(f"the credentials of {self._principal.name!r} have ended")
        if current is None or not current.has_credentials_of(self._principal):
            raise AccessRefused(f"user {self._principal.name!r} was deleted or has a new password")
        return Call(kernel=self._kernel, user=current.user, vhost=request.vhost, visit=self._visit)

    async def _answer(self, operation: str, request: ToolRequest) -> None:
        arguments = await _arguments(self._kernel.scheduler, request)
        tree, call, path = self._tree, self._call(request), Path.parse(request.path)
        result: Any = None
        changed = False
        if operation == "list":
            async for page in tree.pages(call, path, **_filter(arguments)):
                self._end.part(request.id, page)
                await self._wait_until_writable()
        elif operation == "routers":
            result = self._relay.routers()
        else:
            if operation == "run" and arguments.get("progress"):
                call = attrs.evolve(call, progress=self._reporter(request.id))
            result, changed = await perform(tree, call, operation, path, arguments)
        if changed:
            # A user who changes their own password need not log in again.
            self._principal = self._principal.current() or self._principal
        unsaved = changed and not await saved(self._kernel)
        await self._wait_until_writable()
        self._end.reply(request.id, await packed(self._kernel.scheduler, result), unsaved)

    def _reporter(self, id: int) -> Callable[[str, int, int, str], None]:
        """Progress goes as parts of the reply, and only to a tool that has asked for it."""
        last_stage, last_ms = "", 0

        def report(stage: str, done: int, total: int, unit: str) -> None:
            nonlocal last_stage, last_ms
            now_ms = self._kernel.turn.monotonic_ms()
            is_due = stage != last_stage or now_ms - last_ms >= _PROGRESS_MS
            # An import goes on after its tool has left.
            if is_due and id in self._requests and not self._end.wire.congested:
                last_stage, last_ms = stage, now_ms
                self._end.part(id, [{"stage": stage, "done": done, "total": total, "unit": unit}])

        return report

    async def _wait_until_writable(self) -> None:
        """Wait while the connection is congested, so that no output piles up for a slow tool."""
        while self._end.wire.congested:
            await asyncio.sleep(_CONGESTION_POLL_SECONDS)

    async def _push(self, request: ToolRequest, seconds: float) -> None:
        changes, path = Changes(), Path.parse(request.path)
        wanted = _filter(await _arguments(self._kernel.scheduler, request))
        while True:
            if not self._end.wire.congested:
                async for page in self._tree.pages(self._call(request), path, **wanted):
                    changes.see(page)
                self._end.update(request.id, await packed(self._kernel.scheduler, changes.finish()))
            await asyncio.sleep(seconds)


async def perform(
    tree: Tree, call: Call, operation: str, path: Path, arguments: Mapping[str, Any]
) -> tuple[Any, bool]:
    """Run a request other than a listing. Return its result, and whether it changed something."""
    result: Any = None
    if operation == "describe":
        result = tree.describe(call, path)
    elif operation == "get":
        result = tree.get(call, path)
    elif operation == "create":
        result = tree.create(call, path, arguments)
    elif operation == "update":
        tree.update(call, path, arguments)
    elif operation == "delete":
        tree.delete(call, path)
    elif operation == "run":
        given = values.checked(_RUN, arguments, operation)
        return await tree.run(call, path, given.get("command", ""), given.get("values", {}))
    else:
        raise Unsupported(f"this router (release {call.kernel.release}) cannot {operation!r}")
    return result, operation in ("create", "update", "delete")


async def _arguments(scheduler: Scheduler, request: ToolRequest) -> dict[str, Any]:
    arguments = await unpacked(scheduler, request.arguments)
    if not isinstance(arguments, dict) or not all(isinstance(key, str) for key in arguments):
        raise PreconditionFailed("the arguments must be a map by name")
    await values.check_request(scheduler, arguments)
    return arguments


def _filter(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return values.checked(_FILTER, arguments, "a listing")


async def saved(kernel: Kernel) -> bool:
    """Wait until every change is on disk.

    Return False if the changes are held up by a full disk or a missing HA standby.
    """
    storage = kernel.get(StoreSwiftlet)
    store = storage.store
    synced = asyncio.Event()
    # A large deletion, or a policy, is finished in the background.
    kernel.get(QueuesSwiftlet).resources.scheduler.after_jobs(lambda: store.after_sync(synced.set))
    while not synced.is_set():
        try:
            async with asyncio.timeout(_SYNC_POLL_SECONDS):
                await synced.wait()
        except TimeoutError:
            if store.out_of_space or storage.space.other_reason:
                return False
    return True
