"""An instance's lease in etcd, and its regular look at the group."""

import functools
from collections.abc import Callable
from typing import Any, Final

import attrs

from parleymq.swiftlets.kernel.clock import Timer
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.kernel.turn import Turn

from .group import Coordinator, Presence, Unreachable, View

log = limited_log("ha")

_CALM_MS: Final = 200
_EAGER_MS: Final = 25

Change = Callable[[Coordinator, View, int], Any]
"""Runs on etcd's thread, with a fresh view and the lease."""


@attrs.frozen
class Round:
    view: View
    lease: int
    valid_until_ms: int
    """The lease lasts at least this long, by the monotonic clock."""
    outcome: Any
    problem: Unreachable | None
    """Why a write failed. The view is then from before it."""
    after_failure: bool
    """etcd gave no view in the round before."""


class Session:
    """One round at a time: renew the lease, read, correct its presence, and change if asked to."""

    def __init__(
        self,
        turn: Turn,
        coordinator: Coordinator,
        lease_seconds: int,
        prepare: Callable[[], tuple[str, Presence, Change | None]],
        seen: Callable[[Round], None],
    ) -> None:
        self._turn = turn
        self._coordinator = coordinator
        self._lease_seconds = lease_seconds
        self._prepare = prepare
        self._seen = seen
        self._timer: Timer | None = turn.call_later(0, self._begin)
        self._hurried = False
        self._stopped = False
        self._failing = False
        # Only etcd's thread changes these.
        self._lease = 0
        self._leased_to = ""
        self._announced_with = 0
        self._has_read = True

    def hurry(self) -> None:
        """Have the next round soon."""
        if self._timer is not None and not self._hurried and not self._failing:
            self._timer.cancel()
            self._timer = self._turn.call_later(_EAGER_MS, self._begin)
        self._hurried = True

    def stop(self) -> None:
        self._stopped = True
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def give_up_lease(self) -> None:
        """Blocks. After `stop`, once no round runs: the others then need not wait for its end."""
        try:
            if self._lease:
                self._coordinator.revoke(self._lease)
        except Unreachable as error:
            log.warning("the lease is left to run out: %s", error)

    def renew_as_active(self) -> int:
        """Blocks, on any thread. Returns until when it is the active for certain, or 0."""
        now_ms, lease = self._turn.clock.monotonic_ms(), self._lease
        try:
            seconds = self._coordinator.renew(lease)
            return now_ms + 1000 * seconds if self._coordinator.read().active_lease == lease else 0
        except Unreachable:
            # The regular rounds report that.
            return 0

    def _begin(self) -> None:
        self._timer, self._hurried = None, False
        job = functools.partial(self._run, self._turn.monotonic_ms(), *self._prepare())
        self._turn.offload("etcd", job, self._end)

    def _run(self, now_ms: int, instance: str, presence: Presence, change: Change | None) -> Round:
        coordinator = self._coordinator
        after_failure, self._has_read = not self._has_read, False
        seconds = self._keep_lease(instance)
        view, outcome, problem = coordinator.read(), None, None
        self._has_read = True
        try:
            if self._must_announce(view, instance, presence):
                coordinator.announce(instance, presence, self._lease)
                self._announced_with = self._lease
                view = coordinator.read()
            if change is not None:
                outcome = change(coordinator, view, self._lease)
                view = coordinator.read()
        except Unreachable as error:
            # An etcd that is out of space takes no writes, but the lease holds.
            outcome, problem = None, error
        return Round(view, self._lease, now_ms + 1000 * seconds, outcome, problem, after_failure)

    def _must_announce(self, view: View, instance: str, presence: Presence) -> bool:
        if view.active == instance and view.active_lease != self._lease:
            # That is its own last run, or the instance whose folder it was copied from.
            return False
        # By what etcd holds, since an announcement that timed out may arrive after a later one.
        return view.presences.get(instance) != presence or self._announced_with != self._lease

    def _keep_lease(self, instance: str) -> int:
        """The seconds that it lasts."""
        if self._lease and self._leased_to != instance:
            # Its former id must not seem to be running.
            self._coordinator.revoke(self._lease)
            self._lease = 0
        if self._lease and (seconds := self._coordinator.renew(self._lease)):
            return seconds
        self._lease, self._leased_to = self._coordinator.grant(self._lease_seconds), instance
        return self._lease_seconds

    def _end(self, round: Round | None, error: Exception | None) -> None:
        if self._stopped:
            return
        error = error if round is None else round.problem
        if error is not None and not self._failing:
            log.warning("%s", error, exc_info=None if isinstance(error, Unreachable) else error)
        elif error is None and self._failing:
            log.info("etcd answers again")
        self._failing = error is not None
        try:
            if round is not None:
                self._seen(round)
        finally:
            if not self._stopped:
                eager = self._hurried and not self._failing
                self._timer = self._turn.call_later(_EAGER_MS if eager else _CALM_MS, self._begin)
