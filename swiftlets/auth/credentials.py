"""Checks what a client gives as its password, which may be a token. Every door comes here."""

from typing import TYPE_CHECKING, Final

from parleymq.stacks.kit.plain import bare_token, is_token

from .passwords import Attempt, Passwords
from .principal import Checked
from .user_principals import principal_for
from .users import User, Users

if TYPE_CHECKING:
    from .oauth.tokens import Tokens

WRONG_PASSWORD: Final = "wrong user name or password"
_NO_TOKENS: Final = "this router takes no tokens, since oauth.issuer is not set"


class Credentials:
    def __init__(self, users: Users, passwords: Passwords, tokens: "Tokens | None") -> None:
        self._users = users
        self._passwords = passwords
        self._tokens = tokens

    def takes_as_token(self, secret: str) -> bool:
        """Return whether the secret is checked as a token, which makes the name meaningless."""
        return self._tokens is not None and is_token(secret)

    def check(self, name: str, secret: str, source: str, loopback: bool, done: Checked) -> None:
        """Answer at once or in a later turn. `source` is the client's host."""

        def checked(user: User | None) -> None:
            reason = _NO_TOKENS if not name and is_token(secret) else WRONG_PASSWORD
            done(None if user is None else principal_for(user, self._users), reason)

        if self._tokens is not None and is_token(secret):
            self._tokens.check(bare_token(secret), done)
        else:
            self._passwords.check(Attempt(name, secret, source, loopback, checked))
