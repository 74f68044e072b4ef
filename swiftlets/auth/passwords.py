"""Checks passwords on threads. Neither the answer nor its timing shows whether a user exists."""

import functools
import hashlib
import hmac
import secrets
from collections import deque
from collections.abc import Callable
from typing import Any, Final

import attrs

from parleymq.swiftlets.kernel.turn import Turn

from .directory import Directories
from .fair_queue import FairQueue
from .users import User, Users, Verifier

_ITERATIONS: Final = 4096
_MAX_HASHING: Final = 4
_MAX_ANSWERS_PER_TURN: Final = 32
_REFUSAL_SAMPLES: Final = 16


@attrs.frozen
class Attempt:
    """A name and a password that wait to be checked."""

    name: str
    password: str = attrs.field(repr=False)
    source: str
    """The host that the attempt comes from."""
    loopback: bool
    done: Callable[[User | None], None]
    """It is called with the user, or with None if the name or the password is wrong."""


class Passwords:
    def __init__(self, turn: Turn, users: Users, secret: bytes, directories: Directories) -> None:
        """The secret is saved, so that an unknown user's fake salt is the same after a restart."""
        self._turn = turn
        self._users = users
        self._directories = directories
        self._secret = secret
        self._process_secret = secrets.token_bytes(32)
        self._cache: dict[str, tuple[Verifier, bytes]] = {}
        """The verifier and a fast digest of the last right password, by user name."""
        self._waiting: FairQueue[Attempt] = FairQueue()
        self._hashing = 0
        self._refusals_ms: deque[int] = deque(maxlen=_REFUSAL_SAMPLES)
        """How long the directories took for their latest refusals."""
        users.add_listener(self._forget)

    def find(self, name: str, loopback: bool) -> User | None:
        return self._users.find(name, loopback) or self._directories.find(name)

    def verifier(self, user: User | None, name: str) -> Verifier:
        """Return the user's verifier. If there is none, return a fake that no password fits."""
        if user is not None and user.verifier is not None:
            return user.verifier
        salt = hmac.digest(self._secret, name.encode(), "sha256")
        return Verifier(salt, secrets.token_bytes(32), secrets.token_bytes(32), _ITERATIONS)

    def check(self, attempt: Attempt) -> None:
        """Answer an attempt: at once if its password is in the cache, and otherwise later."""
        if user := self._cached_user(attempt):
            attempt.done(user)
        elif self._is_for_directories(attempt):
            done = functools.partial(self._directories_answered, attempt, self._turn.monotonic_ms())
            self._directories.check_password(attempt.name, attempt.password, attempt.source, done)
        else:
            self._enqueue(attempt)

    def _forget(self, name: str) -> None:
        if name not in self._users.real:
            self._cache.pop(name, None)

    def _digest(self, attempt: Attempt) -> bytes:
        return hashlib.blake2s(attempt.password.encode(), key=self._process_secret).digest()

    def _cached_user(self, attempt: Attempt) -> User | None:
        user, digest = self.find(attempt.name, attempt.loopback), self._digest(attempt)
        verifier, cached = self._cache.get(attempt.name, (None, b""))
        is_right = hmac.compare_digest(cached, digest)
        return user if is_right and user and user.verifier == verifier else None

    def some_need_plain(self) -> bool:
        return self._directories.need_passwords()

    def _is_for_directories(self, attempt: Attempt) -> bool:
        may_know = self._directories.may_know(attempt.name)
        return may_know and self._directories.find(attempt.name) is None

    def _directories_answered(
        self, attempt: Attempt, began_ms: int, user: User | None, has_failed: bool
    ) -> None:
        if user is not None:
            attempt.done(user)
            return
        # The router's own users are not made to wait like a directory that hangs.
        if not has_failed:
            self._refusals_ms.append(self._turn.monotonic_ms() - began_ms)
        # It is hashed all the same, as a wrong password of one of the router's own users is.
        self._enqueue(attempt)

    def _enqueue(self, attempt: Attempt) -> None:
        self._waiting.put(attempt.source, attempt)
        if self._hashing < _MAX_HASHING:
            self._hash(self._waiting.take())

    def _work_off_queue(self) -> None:
        """The cache is asked again, since an earlier attempt may have had the same password."""
        for _ in range(_MAX_ANSWERS_PER_TURN):
            if not self._waiting or self._hashing >= _MAX_HASHING:
                return
            if user := self._cached_user(attempt := self._waiting.take()):
                attempt.done(user)
            else:
                self._hash(attempt)
        self._turn.call_later(0, self._work_off_queue)

    def _hash(self, attempt: Attempt) -> None:
        user = self.find(attempt.name, attempt.loopback)
        job: Callable[[], Any]
        verify: Callable[[Attempt, User, Any], User | None]
        if user is not None and user.has_imported_hash_only():
            job, verify = functools.partial(Verifier.of, attempt.password), self._verify_imported
        else:
            job = functools.partial(self.verifier(user, attempt.name).accepts, attempt.password)
            verify = self._verify

        def hashed(result: Any, error: Exception | None) -> None:
            self._hashing -= 1
            self._turn.call_later(0, self._work_off_queue)
            if accepted := user and verify(attempt, user, result):
                attempt.done(accepted)
            else:
                self._refuse(attempt)

        self._hashing += 1
        self._turn.offload("auth", job, hashed)

    def _verify(self, attempt: Attempt, user: User, is_right: Any) -> User | None:
        """Return the user if the password was right, and has not changed during the hashing."""
        current = self.find(attempt.name, attempt.loopback)
        if not is_right or not current or not user.verifier or current.verifier != user.verifier:
            return None
        self._cache[attempt.name] = (user.verifier, self._digest(attempt))
        return current

    def _verify_imported(self, attempt: Attempt, user: User, verifier: Any) -> User | None:
        """Return the user if the password fits its imported hash, which a verifier replaces."""
        current, imported = self._users.real.get(user.name), user.imported
        if not current or not imported or not imported.accepts(attempt.password):
            return None
        # Another login may have replaced the hash in the meantime.
        if current.imported not in (imported, imported.without_digest()):
            return None
        # A password that SCRAM cannot express has no verifier, and keeps its hash.
        if verifier is not None and current.verifier is None:
            current = attrs.evolve(current, verifier=verifier, imported=imported.without_digest())
            self._users.put(current)
        return current

    def _refuse(self, attempt: Attempt) -> None:
        """If no directory was asked, the refusal is delayed for as long as asking would take."""
        if not self._directories or self._is_for_directories(attempt):
            attempt.done(None)
            return
        delay_ms = secrets.choice(self._refusals_ms or [0])
        self._turn.call_later(delay_ms, functools.partial(attempt.done, None))
