"""The Explorer's login at the identity provider: the code flow (RFC 6749) with PKCE (RFC 7636).

The page keeps the state and the verifier, so an unfinished login costs the router no memory.
The router redeems the code, so no token ever reaches the browser.
"""

import base64
import hashlib
import secrets
import urllib.parse
from typing import Final

import attrs

from parleymq.swiftlets.auth.oauth.swiftlet import OAuthSwiftlet

_VERIFIER_BYTES: Final = 48


@attrs.frozen(repr=False)
class Issued:
    """What the provider has given for a code or for a refresh token."""

    access_token: str
    refresh_token: str


class SignOn:
    def __init__(self, oauth: OAuthSwiftlet) -> None:
        self._oauth = oauth
        self._settings = oauth.settings

    async def begin(self, redirect_uri: str) -> dict[str, str]:
        """Return the provider's URL to which the browser goes, and what the page must keep."""
        endpoint = await self._oauth.provider.endpoint("authorization_endpoint")
        state, verifier = secrets.token_urlsafe(), secrets.token_urlsafe(_VERIFIER_BYTES)
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest())
        query = self._settings.login_parameters | {
            "response_type": "code",
            "client_id": self._settings.client_id,
            "redirect_uri": redirect_uri,
            "scope": " ".join(self._settings.login_scopes),
            "state": state,
            "code_challenge": challenge.rstrip(b"=").decode(),
            "code_challenge_method": "S256",
        }
        url = endpoint + ("&" if "?" in endpoint else "?") + urllib.parse.urlencode(query)
        return {"url": url, "state": state, "verifier": verifier}

    async def redeem(self, code: str, verifier: str, redirect_uri: str) -> Issued:
        given = {"code": code, "code_verifier": verifier, "redirect_uri": redirect_uri}
        return await self._request(grant_type="authorization_code", **given)

    async def refresh(self, refresh_token: str) -> Issued:
        return await self._request(grant_type="refresh_token", refresh_token=refresh_token)

    async def _request(self, **form: str) -> Issued:
        settings, provider = self._settings, self._oauth.provider
        form["client_id"] = settings.client_id
        if resource := settings.login_parameters.get("resource"):
            form["resource"] = resource
        endpoint = await provider.endpoint("token_endpoint")
        answer = await provider.request(endpoint, form, self._authorization())
        # A provider that does not rotate its refresh tokens sends none with a refresh.
        refresh_token = answer.get("refresh_token") or form.get("refresh_token", "")
        return Issued(str(answer.get("access_token")), str(refresh_token))

    def _authorization(self) -> str:
        if (secret := self._oauth.client_secret) is None:
            return ""
        login = ":".join(map(urllib.parse.quote_plus, (self._settings.client_id, secret.value)))
        return f"Basic {base64.b64encode(login.encode()).decode()}"
