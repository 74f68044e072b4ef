"""Keeps an instance's lease in etcd, and polls the group's keys."""

import functools
from collections.abc import Callable
from typing import Any, Final

import attrs

from parleymq.swiftlets.kernel.clock import Timer
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.kernel.turn import Turn

from .group import CoordinationService, GroupView, Presence, Unreachable

log = limited_log("ha")

_POLL_MS: Final = 200
_FAST_POLL_MS: Final = 25

Change = Callable[[CoordinationService, GroupView, int], Any]
"""A write to etcd. It runs on the thread for etcd, and is given a fresh view and the lease."""


@attrs.frozen
class PollResult:
    view: GroupView
    began_ms: int
    """The view is no older than this, by the monotonic clock."""
    lease: int
    valid_until_ms: int
    """The lease lasts at least this long, by the monotonic clock."""
    outcome: Any
    problem: Unreachable | None
    """Why a write failed. The view is then from before it."""
    after_failure: bool
    """etcd gave no view in the previous poll."""


class EtcdPoller:
    """Runs one poll at a time.

    A poll renews the lease, reads the group, corrects this instance's presence, and makes the
    change that `prepare` asked for.
    """

    def __init__(
        self,
        turn: Turn,
        coordinator: CoordinationService,
        lease_seconds: int,
        prepare: Callable[[], tuple[str, Presence, Change | None]],
        on_poll: Callable[[PollResult], None],
    ) -> None:
        self._turn = turn
        self._coordinator = coordinator
        self._lease_seconds = lease_seconds
        self._prepare = prepare
        self._on_poll = on_poll
        self._timer: Timer | None = turn.call_later(0, self._begin)
        self._poll_requested = False
        self._stopped = False
        self._failing = False
        # Only etcd's thread changes these.
        self._lease = 0
        self._leased_to = ""
        self._announced_with = 0
        self._has_read = True

    def poll_soon(self) -> None:
        """Shorten the wait for the next poll."""
        if self._timer is not None and not self._poll_requested and not self._failing:
            self._timer.cancel()
            self._timer = self._turn.call_later(_FAST_POLL_MS, self._begin)
        self._poll_requested = True

    def stop(self) -> None:
        self._stopped = True
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def give_up_lease(self) -> None:
        """Revoke the lease, so that the other instances need not wait for it to expire.

        This blocks. Call it after `stop`, once no poll runs.
        """
        try:
            if self._lease:
                self._coordinator.revoke(self._lease)
        except Unreachable as error:
            log.warning("the lease is left to run out: %s", error)

    def renew_as_active(self) -> int:
        """Renew the lease, and return the time until which this instance is surely active, or 0.

        This blocks, and may run on any thread.
        """
        now_ms, lease = self._turn.clock.monotonic_ms(), self._lease
        try:
            seconds = self._coordinator.renew(lease)
            return now_ms + 1000 * seconds if self._coordinator.read().active_lease == lease else 0
        except Unreachable:
            # The regular polls report that.
            return 0

    def _begin(self) -> None:
        self._timer, self._poll_requested = None, False
        job = functools.partial(self._run, self._turn.monotonic_ms(), *self._prepare())
        self._turn.offload("etcd", job, self._end)

    def _run(
        self, now_ms: int, instance: str, presence: Presence, change: Change | None
    ) -> PollResult:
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
        return PollResult(
            view, now_ms, self._lease, now_ms + 1000 * seconds, outcome, problem, after_failure
        )

    def _must_announce(self, view: GroupView, instance: str, presence: Presence) -> bool:
        if view.active == instance and view.active_lease != self._lease:
            # That active is this instance's last run, or the instance that its folder is a copy of.
            return False
        # Compare with what etcd holds: an announcement that timed out may arrive after a later one.
        return view.presences.get(instance) != presence or self._announced_with != self._lease

    def _keep_lease(self, instance: str) -> int:
        """Renew the lease or get a new one, and return its seconds to live."""
        if self._lease and self._leased_to != instance:
            # The instance's former id must not seem to be running.
            self._coordinator.revoke(self._lease)
            self._lease = 0
        if self._lease and (seconds := self._coordinator.renew(self._lease)):
            return seconds
        self._lease, self._leased_to = self._coordinator.grant(self._lease_seconds), instance
        return self._lease_seconds

    def _end(self, result: PollResult | None, error: Exception | None) -> None:
        if self._stopped:
            return
        error = error if result is None else result.problem
        if error is not None and not self._failing:
            log.warning("%s", error, exc_info=None if isinstance(error, Unreachable) else error)
        elif error is None and self._failing:
            log.info("the election's service answers again")
        self._failing = error is not None
        try:
            if result is not None:
                self._on_poll(result)
        finally:
            if not self._stopped:
                is_fast = self._poll_requested and not self._failing
                self._timer = self._turn.call_later(
                    _FAST_POLL_MS if is_fast else _POLL_MS, self._begin
                )
