"""A shovel's URLs: one or more, with ParleyMQ's options or with RabbitMQ's."""

import re
import urllib.parse
from typing import Final

import attrs

from parleymq.stacks.kit.urls import Url, UrlError

SCHEME: Final = "amqp"

_BETWEEN: Final = re.compile(r"\s+(?=amqps?://)", re.IGNORECASE)
_FILES: Final = {"cacertfile": "ca_file", "certfile": "cert_file", "keyfile": "key_file"}
_WITHOUT_EFFECT: Final = (
    # These tune RabbitMQ's client.
    *("connection_timeout", "channel_max", "frame_max", "idle_time_out", "max_frame_size"),
    *("transfer_limit_margin", "depth", "secure_renegotiate", "reuse_sessions"),
    # The peer's certificate and name are always verified.
    *("verify", "fail_if_no_peer_cert", "customize_hostname_check"),
)
_VERIFY: Final = ("verify_peer", "verify_none")
_MECHANISMS: Final = ("plain", "amqplain", "anon", "external")
_VHOST_PREFIX: Final = "vhost:"


@attrs.frozen
class BrokerUrl:
    url: Url
    server_name: str | None = None
    """The name that the peer's certificate must have, if it is not the host's."""
    by_certificate: bool = False


def split_urls(text: str) -> list[str]:
    return _BETWEEN.split(text.strip())


def options_of(text: str) -> list[tuple[str, str]]:
    return urllib.parse.parse_qsl(text.partition("?")[2], keep_blank_values=True)


def parse_url(text: str) -> BrokerUrl:
    """Raises UrlError. A `password_file` is not read."""
    is_tls, own, theirs = text.lower().startswith(f"{SCHEME}s:"), [], {}
    for name, value in options_of(text):
        if name in ("server_name_indication", "auth_mechanism", "sasl", "hostname"):
            theirs[name] = value
        elif name in _FILES:
            # RabbitMQ passes over them without TLS.
            own += [(_FILES[name], value)] if is_tls else []
        elif name == "verify" and value not in _VERIFY:
            raise UrlError(f"the URL's verify must be {' or '.join(_VERIFY)}")
        elif name not in _WITHOUT_EFFECT:
            own.append((name, value))
    url = Url.parse(f"{text.partition('?')[0]}?{urllib.parse.urlencode(own)}", SCHEME, read=False)
    mechanism = (theirs.get("auth_mechanism") or theirs.get("sasl") or "plain").lower()
    if mechanism not in _MECHANISMS:
        raise UrlError(f"the URL's mechanism must be one of {', '.join(_MECHANISMS)}")
    if (hostname := theirs.get("hostname", "")).startswith(_VHOST_PREFIX):
        url = attrs.evolve(url, vhost=hostname.removeprefix(_VHOST_PREFIX), has_vhost=True)
    elif hostname:
        raise UrlError(f"the URL's hostname must begin with {_VHOST_PREFIX}")
    server_name = theirs.get("server_name_indication", "")
    return BrokerUrl(
        url, None if server_name in ("", "disable") else server_name, mechanism == "external"
    )
