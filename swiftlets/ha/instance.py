"""One instance of a group, from its start as a standby until it stops or steps down.

It has no socket, thread or clock of its own, so a simulation runs it unchanged.
"""

import logging
from typing import Final

from parleymq.stacks.model.errors import ConnectionForced
from parleymq.swiftlets.store.recovery import Contents
from parleymq.swiftlets.store.store import Store
from parleymq.swiftlets.turn import Turn

from .active import Active
from .group import Coordinator, Presence, Record, View
from .roles import Options, Owner
from .session import Change, Round, Session
from .standby import Standby

log = logging.getLogger("parleymq.ha")

TICK_MS: Final = 50


class Instance:
    def __init__(
        self, turn: Turn, standby: Standby, coordinator: Coordinator, options: Options, owner: Owner
    ) -> None:
        self.standby = standby
        self.active: Active | None = None
        self.view = View()
        self.won: Record | None = None
        """The record with which it was elected."""
        self.session = Session(turn, coordinator, options.lease_seconds, self._prepare, self._seen)
        self._turn = turn
        self._options = options
        self._owner = owner
        self._valid_until_ms = 0
        self._ticker = turn.every(TICK_MS, self._tick)

    @property
    def id(self) -> str:
        return self.standby.identity.id

    def promote(self) -> Contents:
        """Blocks, and may be called on another thread."""
        assert self.won is not None
        contents = self.standby.copy.promote()
        self.standby.identity.epoch, self.standby.identity.founding = self.won.epoch, False
        self.standby.identity.save()
        return contents

    def lead(self, store: Store) -> None:
        assert self.won is not None
        log.info("instance %s is active in epoch %d", self.id, self.won.epoch)
        hurry = self.session.hurry
        self.active = Active(store, self.id, self.won, self._options, self._owner, hurry)

    def stop(self) -> None:
        self._ticker.cancel()
        self.session.stop()
        if self.standby.link is not None:
            self.standby.link.fail(ConnectionForced("the standby is stopping"))
        self.standby.unfollow()

    def _prepare(self) -> tuple[str, Presence, Change | None]:
        if self.won is None:
            return self.id, *self.standby.prepare()
        presence = Presence(address=self._options.address, release=self._options.release)
        return self.id, presence, None if self.active is None else self.active.prepare()

    def _seen(self, round: Round) -> None:
        view = self.view = round.view
        holds_office = view.active == self.id and view.active_lease == round.lease
        if not holds_office and self.won is not None:
            self._owner.step_down("its lease has ended")
        elif not holds_office:
            self._stand_by(view)
        else:
            self._valid_until_ms = round.valid_until_ms
            self._owner.may_serve_until(round.valid_until_ms)
            if self.won is None:
                self.standby.unfollow()
                self.won = view.record
                self._owner.elected()
            elif self.active is not None and self.active.is_cut_off(view):
                self._owner.step_down("no standby reaches it")
            elif self.active is not None and round.outcome is not None:
                self.active.amended(*round.outcome)

    def _stand_by(self, view: View) -> None:
        try:
            self.standby.seen(view)
        except OSError as error:
            self._owner.fail(f"the data folder cannot be written: {error}")
        if self.standby.is_eager:
            self.session.hurry()

    def _tick(self) -> None:
        if self.won is None:
            self.standby.tick(TICK_MS)
            if self.standby.is_eager:
                self.session.hurry()
        elif self._turn.now_ms() > self._valid_until_ms:
            self._owner.step_down("its lease could not be renewed in time")
        elif self.active is not None:
            self.active.tick(TICK_MS)
