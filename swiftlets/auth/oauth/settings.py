"""The section `[oauth]` of the configuration."""

import urllib.parse

import attrs

from parleymq.stacks.kit.urls import is_loopback_host
from parleymq.swiftlets.auth.scopes import check_scope
from parleymq.swiftlets.kernel.settings import setting
from parleymq.swiftlets.kernel.tenant_limits import OF_A_USER, check_limits

_ALGORITHMS = (
    *("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    *("ES256", "ES384", "ES512", "EdDSA"),
)


@attrs.frozen(kw_only=True)
class OAuthSettings:
    issuer: str = setting("", "The provider's URL, as in its tokens' `iss`. It turns tokens on.")
    audience: str = setting("", "What a token's `aud` must hold: RabbitMQ's resource_server_id.")
    jwks_url: str = setting("", "The URL of the keys. By default, the issuer is asked for it.")
    ca_file: str = setting("", "The authorities of the provider's TLS. By default, the system's.")
    algorithms: tuple[str, ...] = setting(_ALGORITHMS, "An algorithm that may sign a token.")
    keys_refresh_ms: int = setting(
        30_000, "How often the keys are fetched, to see which are withdrawn.", least=100
    )
    timeout_ms: int = setting(5000, "How long the provider may take to answer.", least=100)
    scope_prefix: str = setting("{audience}.", "What the scopes for this router begin with.")
    scope_claims: tuple[str, ...] = setting(
        (), "A claim with more scopes, such as `realm_access.roles`."
    )
    scope_aliases: dict[str, tuple[str, ...]] = setting(  # noqa: RUF009
        {}, "The scopes that a role, or any other scope, stands for."
    )
    resource_type: str = setting("", "The `type` of the `authorization_details` for this router.")
    username_claims: tuple[str, ...] = setting(
        (), "A claim with the user's name, which is tried before `sub` and `client_id`."
    )
    user_limits: dict[str, int] = setting(  # noqa: RUF009
        {}, "The `max-connections` and `max-channels` of each of these users."
    )
    client_id: str = setting("", "The Explorer's client at the provider. It adds a login button.")
    client_secret_file: str = setting("", "A file with that client's secret, if it has one.")
    login_scopes: tuple[str, ...] = setting(("openid",), "A scope that the Explorer asks for.")
    login_parameters: dict[str, str] = setting(  # noqa: RUF009
        {}, "More parameters of the Explorer's login, such as `resource`."
    )

    @property
    def prefix(self) -> str:
        return self.scope_prefix.replace("{audience}", self.audience)

    def check(self) -> None:
        """Raise an error for settings that are unsafe, or that would have no effect."""
        if not self.issuer or not self.audience:
            raise ValueError("oauth.issuer and oauth.audience are both needed")
        for url in filter(None, (self.issuer, self.jwks_url)):
            check_url(url)
        if not self.algorithms or not set(self.algorithms) <= set(_ALGORITHMS):
            raise ValueError(f"oauth.algorithms must be some of {', '.join(_ALGORITHMS)}")
        has_login = self.login_parameters or self.login_scopes != OAuthSettings().login_scopes
        if (has_login or self.client_secret_file) and not self.client_id:
            raise ValueError("the Explorer's login needs oauth.client_id")
        check_limits(self.user_limits, OF_A_USER, "oauth.user_limits")
        for alias, scopes in self.scope_aliases.items():
            for scope in scopes:
                if not scope.startswith(self.prefix):
                    raise ValueError(f"{scope!r} of alias {alias!r} must begin {self.prefix!r}")
                check_scope(scope.removeprefix(self.prefix))


def check_url(url: str) -> None:
    """Whoever could change the provider's answers on their way could log in as anyone."""
    parts = urllib.parse.urlsplit(url)
    is_local = parts.scheme == "http" and is_loopback_host(parts.hostname or "")
    if not parts.hostname or not (parts.scheme == "https" or is_local):
        raise ValueError(f"{url[:200]!r} must begin with https://, unless it is on loopback")
