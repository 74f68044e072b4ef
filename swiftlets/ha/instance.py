"""One instance of a group, from its start as a standby until it stops or steps down.

It has no socket, thread or clock of its own, so a simulation runs it unchanged.
"""

import logging
from typing import Final

from parleymq.stacks.model.errors import ConnectionForced
from parleymq.swiftlets.kernel.turn import Turn
from parleymq.swiftlets.queues.storage.watermarks import invalidate_watermarks
from parleymq.swiftlets.store.recovery import Contents
from parleymq.swiftlets.store.store import Store

from .active import Active
from .group import CoordinationService, GroupRecord, GroupView, Presence
from .options import InstanceOptions, InstanceOwner
from .poller import Change, EtcdPoller, PollResult
from .standby import Standby

log = logging.getLogger("parleymq.ha")

TICK_MS: Final = 50


class Instance:
    def __init__(
        self,
        turn: Turn,
        standby: Standby,
        coordinator: CoordinationService,
        options: InstanceOptions,
        owner: InstanceOwner,
    ) -> None:
        self.standby = standby
        self.active: Active | None = None
        self.view = GroupView()
        self.won: GroupRecord | None = None
        """The record with which this instance was elected."""
        self.poller = EtcdPoller(
            turn, coordinator, options.lease_seconds, self._prepare, self._on_poll
        )
        self.renewed_until_ms = 0
        """A thread sets this while it renews the lease for an event loop that is starting."""
        self._turn = turn
        self._options = options
        self._owner = owner
        self._valid_until_ms = 0
        self._leased_until_ms = 0
        self._must_reclaim = False
        self._ticker = turn.every(TICK_MS, self._tick)

    @property
    def id(self) -> str:
        return self.standby.identity.id

    def is_standby_in_sync(self) -> bool:
        """Whether it follows the active, and a recent reading has it in the in-sync set."""
        record, is_recent = self.view.record, self._turn.monotonic_ms() <= self._leased_until_ms
        is_member = record is not None and self.id in record.members
        return is_member and is_recent and self.standby.follower.is_following()

    def promote(self) -> Contents:
        """Make the copy this instance's own log. This blocks, and may run on another thread."""
        assert self.won is not None
        inherited_end = self.standby.copy.end()
        contents = self.standby.copy.promote()
        if self.won.epoch > self.standby.identity.epoch + 1:
            # An active that this log knows nothing of may have delivered any message.
            invalidate_watermarks(contents)
        # A backup that was forced on a lost group is that group's from now on.
        self.standby.identity.group = self.won.id
        self.standby.history.lead(self.won, self.view.revision, inherited_end)
        self.standby.identity.epoch, self.standby.identity.founding = self.won.epoch, False
        self.standby.identity.save()
        return contents

    def lead(self, store: Store) -> None:
        assert self.won is not None
        log.info("instance %s is active in epoch %d", self.id, self.won.epoch)
        history, poll_soon = self.standby.history, self.poller.poll_soon
        self.active = Active(
            store, self.id, self.won, history, self._options, self._owner, poll_soon
        )

    def stop(self) -> None:
        self._ticker.cancel()
        self.poller.stop()
        if self.standby.follower.link is not None:
            self.standby.follower.link.fail(ConnectionForced("the standby is stopping"))
        self.standby.follower.unfollow()

    def _prepare(self) -> tuple[str, Presence, Change | None]:
        if self.won is None:
            return self.id, *self.standby.prepare()
        presence = self.standby.presence()
        if self.active is None:
            return self.id, presence, None
        change = self._reclaim if self._must_reclaim else self.active.prepare(self.view)
        return self.id, presence, change

    def _reclaim(self, coordinator: CoordinationService, view: GroupView, lease: int) -> None:
        """Take the vacant role of active again, in the same epoch.

        A former leader of etcd that wakes up can revoke leases that were renewed in time.
        """
        if view.record is not None and self._is_vacant(view):
            coordinator.campaign(view.revision, view.record, self.id, lease)

    def _is_vacant(self, view: GroupView) -> bool:
        """Whether there is no active, and nobody was elected after this instance."""
        record, won = view.record, self.won
        return bool(record and won and record.epoch == won.epoch and not view.active)

    def _may_await_lease(self) -> bool:
        """Return whether the active may wait for a late lease rather than step down.

        A standby ends its link before it stands for election, so while all follow, nobody has taken
        over.
        """
        late_ms = self._turn.monotonic_ms() - self._valid_until_ms
        is_followed = self.active is not None and self.active.is_followed_by_all()
        return is_followed and late_ms <= self._options.timeout_ms

    def _on_poll(self, result: PollResult) -> None:
        view = self.view = result.view
        self._leased_until_ms = result.valid_until_ms
        self.standby.continuity.read(view, self.id, self._turn.monotonic_ms(), result.after_failure)
        is_elected = view.active == self.id and view.active_lease == result.lease
        self._must_reclaim = self._is_vacant(view) and self._may_await_lease()
        if self._must_reclaim:
            self.renewed_until_ms = 0
            self._serve_until(min(self._valid_until_ms, self._turn.monotonic_ms() - 1))
            self.poller.poll_soon()
        elif not is_elected and self.won is not None:
            is_replaced = bool(view.active) and view.active != self.id
            self._owner.step_down("another was elected" if is_replaced else "its lease has ended")
        elif not is_elected:
            self._stand_by(view)
        else:
            self._serve_until(max(result.valid_until_ms, self.renewed_until_ms))
            self._owner.seen_as_active(result.began_ms)
            if self.won is None:
                self.standby.follower.unfollow()
                self.won = view.record
                self._owner.elected()
            elif self.active is not None and self.active.is_cut_off(view):
                self._owner.step_down("no standby reaches it")
            elif self.active is not None:
                self.active.note_view(view)
                if result.outcome is not None:
                    self.active.amended(*result.outcome)

    def _serve_until(self, time_ms: int) -> None:
        self._valid_until_ms = time_ms
        self._owner.may_serve_until(time_ms)

    def _stand_by(self, view: GroupView) -> None:
        try:
            self.standby.seen(view)
        except OSError as error:
            self._owner.fail(f"the data folder cannot be written: {error}")
        if self.standby.needs_fast_polls():
            self.poller.poll_soon()

    def _tick(self) -> None:
        self.standby.continuity.tick(self._turn.monotonic_ms())
        if self.won is None:
            self.standby.tick(TICK_MS)
            if self.standby.needs_fast_polls():
                self.poller.poll_soon()
            return
        if self.renewed_until_ms > self._valid_until_ms:
            self._serve_until(self.renewed_until_ms)
        if self._turn.monotonic_ms() > self._valid_until_ms and not self._may_await_lease():
            self._owner.step_down("its lease could not be renewed in time")
        elif self.active is not None:
            if self._turn.monotonic_ms() <= self._valid_until_ms:
                self.standby.continuity.note_active()
            self.active.tick(TICK_MS)
