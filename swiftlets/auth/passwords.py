"""Checks passwords off the loop. Neither the answer nor its timing says whether a user exists."""

import functools
import hashlib
import hmac
import secrets
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Final

import attrs

from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.kernel.turn import Turn

from .directory import Directories
from .users import User, Users, Verifier

log = limited_log("auth")

Checked = Callable[[User | None], None]

_ITERATIONS: Final = 4096
_HASHED_AT_ONCE: Final = 4
_ANSWERED_A_TURN: Final = 32
_REFUSALS_TIMED: Final = 16


@attrs.frozen
class Attempt:
    name: str
    password: str = attrs.field(repr=False)
    source: str
    """The host that it comes from."""
    loopback: bool
    done: Checked


class Passwords:
    def __init__(self, turn: Turn, users: Users, secret: bytes, directories: Directories) -> None:
        """`secret` outlasts restarts, so that an unknown user's made-up salt does too."""
        self._turn = turn
        self._users = users
        self._directories = directories
        self._secret = secret
        self._process_secret = secrets.token_bytes(32)
        self._proven: dict[str, tuple[Verifier, bytes]] = {}
        self._waiting: dict[str, deque[Attempt]] = {}
        """By source. Sources take turns, so a storm from one host delays only that host."""
        self._hashing = 0
        self._refusal_seconds: deque[float] = deque(maxlen=_REFUSALS_TIMED)
        users.listeners.append(self._forget)

    def find(self, name: str, loopback: bool) -> User | None:
        return self._users.find(name, loopback) or self._directories.find(name)

    def verifier(self, user: User | None, name: str) -> Verifier:
        """For a user without one, a made-up one that no password fits."""
        if user is not None and user.verifier is not None:
            return user.verifier
        salt = hmac.digest(self._secret, name.encode(), "sha256")
        return Verifier(salt, secrets.token_bytes(32), secrets.token_bytes(32), _ITERATIONS)

    def check(self, attempt: Attempt) -> None:
        """A password that was right before is known at once."""
        if user := self._proven_user(attempt):
            attempt.done(user)
        elif self._is_for_directories(attempt):
            ask = functools.partial(self._ask_directories, attempt)
            self._turn.offload("directories", ask, functools.partial(self._answered, attempt))
        else:
            self._line_up(attempt)

    def _forget(self, name: str) -> None:
        if name not in self._users.real:
            self._proven.pop(name, None)

    def _digest(self, attempt: Attempt) -> bytes:
        return hashlib.blake2s(attempt.password.encode(), key=self._process_secret).digest()

    def _proven_user(self, attempt: Attempt) -> User | None:
        user, digest = self.find(attempt.name, attempt.loopback), self._digest(attempt)
        verifier, proven = self._proven.get(attempt.name, (None, b""))
        is_right = hmac.compare_digest(proven, digest)
        return user if is_right and user and user.verifier == verifier else None

    def _is_for_directories(self, attempt: Attempt) -> bool:
        may_know = self._directories.may_know(attempt.name)
        return may_know and self._directories.find(attempt.name) is None

    def _ask_directories(self, attempt: Attempt) -> User | None:
        began = time.monotonic()
        user = None
        try:
            return (user := self._directories.check_password(attempt.name, attempt.password))
        finally:
            if user is None:
                self._refusal_seconds.append(time.monotonic() - began)

    def _answered(self, attempt: Attempt, user: Any, error: Exception | None) -> None:
        if error is not None:
            log.warning("a directory failed on user %r: %r", attempt.name[:100], error)
        if isinstance(user, User):
            attempt.done(user)
        else:
            # It is hashed all the same, as a wrong password of one of the router's own users is.
            self._line_up(attempt)

    def _line_up(self, attempt: Attempt) -> None:
        self._waiting.setdefault(attempt.source, deque()).append(attempt)
        if self._hashing < _HASHED_AT_ONCE:
            self._hash(self._next())

    def _next(self) -> Attempt:
        source = next(iter(self._waiting))
        line = self._waiting.pop(source)
        if len(line) > 1:
            self._waiting[source] = line
        return line.popleft()

    def _go_on(self) -> None:
        """Of many who wait with the same right password, only the first few are hashed."""
        for _ in range(_ANSWERED_A_TURN):
            if not self._waiting or self._hashing >= _HASHED_AT_ONCE:
                return
            if user := self._proven_user(attempt := self._next()):
                attempt.done(user)
            else:
                self._hash(attempt)
        self._turn.call_later(0, self._go_on)

    def _hash(self, attempt: Attempt) -> None:
        user = self.find(attempt.name, attempt.loopback)
        job: Callable[[], Any]
        judge: Callable[[Attempt, User, Any], User | None]
        if user is not None and user.is_unconverted():
            job, judge = functools.partial(Verifier.of, attempt.password), self._judge_imported
        else:
            job = functools.partial(self.verifier(user, attempt.name).accepts, attempt.password)
            judge = self._judge

        def hashed(result: Any, error: Exception | None) -> None:
            self._hashing -= 1
            self._turn.call_later(0, self._go_on)
            if accepted := user and judge(attempt, user, result):
                attempt.done(accepted)
            else:
                self._refuse(attempt)

        self._hashing += 1
        self._turn.offload("auth", job, hashed)

    def _judge(self, attempt: Attempt, user: User, is_right: Any) -> User | None:
        current = self.find(attempt.name, attempt.loopback)
        if not is_right or not current or not user.verifier or current.verifier != user.verifier:
            return None
        self._proven[attempt.name] = (user.verifier, self._digest(attempt))
        return current

    def _judge_imported(self, attempt: Attempt, user: User, verifier: Any) -> User | None:
        """The first right password replaces the hash with its verifier."""
        current, imported = self._users.real.get(user.name), user.imported
        if not current or not imported or not imported.accepts(attempt.password):
            return None
        # Another login may have replaced the hash in the meantime.
        if current.imported not in (imported, imported.spent()):
            return None
        # A password that SCRAM cannot express has no verifier, and keeps its hash.
        if verifier is not None and current.verifier is None:
            current = attrs.evolve(current, verifier=verifier, imported=imported.spent())
            self._users.put(current)
        return current

    def _refuse(self, attempt: Attempt) -> None:
        """A name that no directory was asked about takes as long as one that they refused."""
        if not self._directories or self._is_for_directories(attempt):
            attempt.done(None)
            return
        self._turn.offload(
            "directories", self._wait_like_a_directory, lambda *_: attempt.done(None)
        )

    def _wait_like_a_directory(self) -> None:
        time.sleep(secrets.choice(self._refusal_seconds or [0]))
