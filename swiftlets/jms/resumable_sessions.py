"""Keeps what a client needs in order to reconnect, while it is connected and for the window after.

A client's progress is stored in the same commit as the messages that it counts, so a crash leaves
both or neither. Its temporary queues and subscriptions wait in memory only.
"""

import functools
import hashlib
from typing import Any, Final

from parleymq.stacks.model.errors import ConnectionForced, ParleyError, ProtocolError
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.smqp.engine.resumable_session import Progress, ResumableSession
from parleymq.swiftlets.broker.client import BrokerClient
from parleymq.swiftlets.kernel.clock import Timer
from parleymq.swiftlets.kernel.turn import Turn
from parleymq.swiftlets.store.store import Store

_KIND: Final = "reconnect"
_MAX_CLIENT_ID: Final = 64
MAX_ABSENT: Final = 10_000


class StoredSession(ResumableSession):
    """A session that outlasts its connection, and whose progress is kept in the store."""

    client: BrokerClient

    def __init__(
        self, sessions: "ResumableSessions", key: str, client: BrokerClient, record: dict[str, Any]
    ) -> None:
        progress = Progress()
        progress.sequence, progress.refusals = record["sequence"], record["refusals"]
        progress.commits = record["commits"]
        super().__init__(client, progress)
        self.record = record
        self._sessions = sessions
        self._key = key

    def save(self) -> None:
        # A large commit can end after its session has.
        if self._sessions.knows(self._key):
            self.record["sequence"] = self.progress.sequence
            self._sessions.store.put(_KIND, self._key, self.record)

    def temporary_name(self, request: int) -> str:
        # The key holds the client's secret id, so nobody else can make a queue of this name.
        token = hashlib.sha256(f"{self._key}\0{request}".encode()).hexdigest()[:32]
        return self.client.temporary_of(token)

    def suspend(self) -> None:
        self.record["connected"] = False
        self.save()
        self.client.move(self._abort, None)
        self._sessions.await_return(self._key)

    def end(self) -> None:
        self._sessions.forget(self._key)

    def close_client(self) -> None:
        super().end()

    def _abort(self, error: ParleyError) -> None:
        self.close_client()


class ResumableSessions:
    def __init__(self, turn: Turn, store: Store, window_ms: int) -> None:
        self.store = store
        self._turn = turn
        self._window_ms = window_ms
        self._sessions: dict[str, StoredSession] = {}
        self._absent: dict[str, Timer] = {}
        """The timer that ends each session without a connection, oldest first."""
        # The time that the router was down does not count: nobody could come back during it.
        for key in store.all(_KIND):
            self.await_return(key)

    def claim(self, client: Client, connect: dict[str, Any]) -> ResumableSession:
        """Return the session of a client that has logged in: the one that it left, or a new one."""
        assert isinstance(client, BrokerClient)
        key = f"{client.vhost}\0{client.user}\0{connect['client_id']}"
        old = self._sessions.get(key)
        record = old.record if old else self.store.get(_KIND, key)
        try:
            _check_connect(connect, record)
        except ParleyError:
            client.close()
            raise
        if old is not None and old.evict is not None:
            old.evict()
        if key in self._absent:
            self._absent.pop(key).cancel()
        epoch, previous = connect["epoch"], connect["previous_epoch"]
        # A client does not resume if its last connection was to another router, or too long ago.
        resumed = record is not None and record["first_epoch"] <= previous <= record["epoch"]
        if not resumed:
            record = {"first_epoch": epoch, "crash_epoch": 0, "refusals": [], "commits": {}}
            record["sequence"] = connect["sent"]
        elif old is None and record["connected"]:
            record["crash_epoch"] = epoch
        elif old is not None:
            record["sequence"] = old.progress.sequence
        record |= {"epoch": epoch, "connected": True}
        resumable = self._sessions[key] = StoredSession(self, key, client, record)
        if old is not None:
            _hand_over(old, resumable)
        resumable.window_ms, resumable.resumed = self._window_ms, resumed
        resumable.after_crash = previous < record["crash_epoch"]
        # Messages that were not persistent are confirmed without being recorded.
        resumable.progress.sequence = max(resumable.progress.sequence, connect["confirmed"])
        resumable.progress.heard(connect["confirmed"])
        resumable.save()
        # Only a resumed client is told of earlier sends, so a first login waits for no sync.
        self.store.write_before_output()
        if resumed:
            resumable.client.sync_all()
        return resumable

    def knows(self, key: str) -> bool:
        return key in self._sessions

    def await_return(self, key: str) -> None:
        expire = functools.partial(self.forget, key)
        self._absent[key] = self._turn.call_later(self._window_ms, expire)
        if len(self._absent) > MAX_ABSENT:
            self.forget(next(iter(self._absent)))

    def forget(self, key: str) -> None:
        self.store.delete(_KIND, key)
        if key in self._absent:
            self._absent.pop(key).cancel()
        if key in self._sessions:
            self._sessions.pop(key).close_client()

    def stop(self) -> None:
        for timer in self._absent.values():
            timer.cancel()


def _check_connect(connect: dict[str, Any], record: dict[str, Any] | None) -> None:
    if len(connect["client_id"]) > _MAX_CLIENT_ID:
        raise ProtocolError(f"connect.client_id is limited to {_MAX_CLIENT_ID} characters")
    if record is not None and connect["epoch"] <= record["epoch"]:
        raise ConnectionForced("the client has made a later connection")


def _hand_over(old: StoredSession, new: StoredSession) -> None:
    """Let the new session keep the old client, with its temporaries and subscriptions.

    If the rights have changed, the old client is closed, so that each link is checked again.
    """
    new.committing = old.committing
    if old.client.closed or not old.client.has_rights_of(new.client):
        old.close_client()
    else:
        old.client.replace(new.client)
        new.client.close()
        new.client, new.waiting = old.client, old.waiting
