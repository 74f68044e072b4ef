"""Checks a token's signature, issuer, audience and expiry, and gives its principal."""

import functools
from typing import Any, Final

import attrs
import jwt

from parleymq.stacks.kit.plain import MAX_TOKEN_BYTES
from parleymq.stacks.model.errors import AccessRefused
from parleymq.swiftlets.auth.directory import is_own_name
from parleymq.swiftlets.auth.principal import Checked, Principal
from parleymq.swiftlets.auth.users import Users
from parleymq.swiftlets.kernel.turn import Turn

from .claims import user_of
from .keys import SigningKeys
from .settings import OAuthSettings

_CLOCK_SKEW_SECONDS: Final = 60
"""A token may come from a clock that is this far ahead. Its expiry gets no such allowance."""
_EXPIRED: Final = "the token has expired"
_MALFORMED: Final = "the token is malformed"
_REASONS: Final[dict[type[Exception], str]] = {
    jwt.ExpiredSignatureError: _EXPIRED,
    jwt.ImmatureSignatureError: "the token is not valid yet",
}
"""The library's own texts may quote the token."""


@attrs.frozen
class _TokenPrincipal(Principal):
    _key: dict[str, Any] = attrs.field(repr=False)
    _tokens: "Tokens"

    def current(self) -> Principal | None:
        return None if self._tokens.objection(self, self._key) else self


class Tokens:
    def __init__(
        self, turn: Turn, settings: OAuthSettings, keys: SigningKeys, users: Users
    ) -> None:
        self._turn = turn
        self._settings = settings
        self._keys = keys
        self._users = users

    def check(self, token: str, done: Checked, may_fetch: bool = True) -> None:
        """Answer at once, unless the token's key is unknown and the keys must be fetched."""
        try:
            principal = self._verify(token)
        except AccessRefused as error:
            principal, reason = None, str(error)
        else:
            if principal is None and may_fetch:
                self._keys.after_fetch(functools.partial(self.check, token, done, False))
                return
            reason = "the token is not signed with a key that its issuer publishes"
            if self._keys.problem:
                reason += ", or the router cannot fetch that key: see its log"
        done(principal, reason)

    def objection(self, principal: Principal, key: dict[str, Any]) -> str:
        """Return why a verified token is of no use now, if it is not."""
        if (principal.expires_at_ms or 0) <= self._turn.now_ms():
            return _EXPIRED
        if is_own_name(principal.name, self._users):
            return f"the token is for {principal.name!r}, which is one of the router's own users"
        # A provider may publish one key anew, with another certificate or other labels.
        if _numbers(key) not in map(_numbers, self._keys.published):
            return "the token's key was withdrawn"
        return ""

    def _verify(self, token: str) -> Principal | None:
        """Return None if no known key has signed the token."""
        if len(token) > MAX_TOKEN_BYTES:
            raise AccessRefused(f"the token is over the limit of {MAX_TOKEN_BYTES} bytes")
        try:
            header = jwt.get_unverified_header(token)
        except (jwt.PyJWTError, RecursionError):
            raise AccessRefused(_MALFORMED) from None
        algorithm = header.get("alg")
        if algorithm not in self._settings.algorithms:
            raise AccessRefused("the token is unsigned, or its algorithm is not accepted")
        for key in self._keys.candidates(header.get("kid")):
            if claims := self._claims(token, key, algorithm):
                user, expires_at_ms = user_of(claims, self._settings), 1000 * int(claims["exp"])
                principal = _TokenPrincipal(user, key, self, expires_at_ms=expires_at_ms)
                if problem := self.objection(principal, key):
                    raise AccessRefused(problem)
                return principal
        return None

    def _claims(self, token: str, key: dict[str, Any], algorithm: str) -> dict[str, Any] | None:
        """Return None if this key has not signed the token."""
        try:
            return jwt.decode(
                token,
                jwt.PyJWK(key, key.get("alg", algorithm)),
                algorithms=[algorithm],
                audience=self._settings.audience,
                issuer=self._settings.issuer,
                leeway=_CLOCK_SKEW_SECONDS,
                options={"require": ["exp", "iss", "aud"], "enforce_minimum_key_length": True},
            )
        except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError, jwt.InvalidKeyError):
            return None
        except jwt.MissingRequiredClaimError as error:
            raise AccessRefused(f"the token lacks the claim {error.claim}") from None
        except jwt.InvalidAudienceError:
            both = _mismatch(token, "aud", "audience", self._settings.audience)
            raise AccessRefused(f"the token is for another audience: {both}") from None
        except jwt.InvalidIssuerError:
            both = _mismatch(token, "iss", "issuer", self._settings.issuer)
            raise AccessRefused(f"the token is from another issuer: {both}") from None
        except (jwt.PyJWTError, RecursionError) as error:
            raise AccessRefused(_REASONS.get(type(error), _MALFORMED)) from None


def _mismatch(token: str, claim: str, setting: str, expected: str) -> str:
    """The signature has been checked, so only the provider's own users learn the setting."""
    given = jwt.decode(token, options={"verify_signature": False})[claim]
    return f"its {claim} is {given!r:.200}, and oauth.{setting} is {expected!r}"


def _numbers(key: dict[str, Any]) -> object:
    """Return what identifies a public key: RSA's modulus, or the point on a curve."""
    return key.get("n") or key.get("x")
