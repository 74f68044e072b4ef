"""A group's keys in etcd, through its JSON gateway."""

import base64
import functools
import json
import logging
import urllib.parse
from collections.abc import Callable
from typing import Any, Final, TypeVar

import attrs
from etcd3gw.client import Etcd3Client
from etcd3gw.exceptions import Etcd3Exception
from etcd3gw.lease import Lease

from parleymq.swiftlets.kernel.reloader import Reloader, Watched
from parleymq.swiftlets.net.https import session_with
from parleymq.swiftlets.net.tls import Tls, watch_client

from .endpoints import TIMEOUT_SECONDS, EtcdEndpoints
from .group import GroupRecord, GroupView, Presence, Unreachable
from .settings import HaSettings
from .stored_json import from_json

log = logging.getLogger("parleymq.ha")

T = TypeVar("T")

_DEFAULT_PORT: Final = 2379
_TOKEN: Final = "Authorization"
_NO_ACCOUNTS: Final = "authentication is not enabled"


class Etcd:
    def __init__(self, settings: HaSettings, reloader: Reloader) -> None:
        """Raises ValueError for settings that cannot work."""
        self._prefix = f"/parleymq/{settings.group}/"
        self._user, self._password = settings.etcd_user, _password(settings, reloader)
        self._has_accounts = True
        """This is false from when etcd says that it has none, until it asks for a login."""
        self._session = session_with(_tls(settings, reloader))
        clients = [self._client(url) for url in settings.etcd.replace(",", " ").split()]
        if not clients:
            raise ValueError("an HA group needs --etcd URL or --ha-kubernetes")
        self._endpoints = EtcdEndpoints(clients)

    def close(self) -> None:
        self._endpoints.close()
        self._session.close()

    def grant(self, seconds: int) -> int:
        return self._ask(lambda client: client.lease(seconds).id)

    def renew(self, lease: int) -> int:
        return max(self._ask_any(lambda client: Lease(lease, client).refresh()), 0)

    def revoke(self, lease: int) -> None:
        try:
            self._ask(lambda client: Lease(lease, client).revoke())
        except Unreachable as error:
            if "lease not found" not in str(error):
                raise

    def announce(self, instance: str, presence: Presence, lease: int) -> None:
        self._transact([], [self._put(f"instances/{instance}", attrs.asdict(presence), lease)])

    def read(self) -> GroupView:
        found: Any = self._ask_any(lambda client: client.get_prefix(self._prefix))
        view, presences = GroupView(), {}
        for data, metadata in found:
            name = metadata["key"].decode().removeprefix(self._prefix)
            # Keys that were copied from another etcd have lost their leases, and would never end.
            lease = int(metadata.get("lease", 0))
            if name == "record":
                record = from_json(GroupRecord, data)
                view = attrs.evolve(view, record=record, revision=int(metadata["mod_revision"]))
            elif lease and name == "active":
                view = attrs.evolve(view, active=json.loads(data), active_lease=lease)
            elif lease and name.startswith("instances/"):
                presences[name.removeprefix("instances/")] = from_json(Presence, data)
        return attrs.evolve(view, presences=presences)

    def campaign(
        self, revision: int, record: GroupRecord, instance: str, lease: int, replaces: int = 0
    ) -> None:
        self._transact(
            [
                self._condition("record", "MOD", mod_revision=revision),
                self._condition("active", "LEASE", lease=replaces),
            ],
            [self._put("record", attrs.asdict(record)), self._put("active", instance, lease)],
        )

    def amend(self, revision: int, record: GroupRecord, lease: int) -> bool:
        return self._transact(
            [
                self._condition("record", "MOD", mod_revision=revision),
                self._condition("active", "LEASE", lease=lease),
            ],
            [self._put("record", attrs.asdict(record))],
        )

    def _client(self, url: str) -> Etcd3Client:
        parts = urllib.parse.urlsplit(url if "://" in url else f"http://{url}")
        if parts.username is not None:
            raise ValueError("--etcd takes no login; give --ha-etcd-user and its password file")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError(f"--etcd {url!r} is not http://HOST:PORT or https://HOST:PORT")
        return Etcd3Client(
            parts.hostname,
            parts.port or _DEFAULT_PORT,
            parts.scheme,
            timeout=TIMEOUT_SECONDS,
            api_path="/v3/",
            session=self._session,
        )

    def _ask(self, request: Callable[[Etcd3Client], T]) -> T:
        self._log_in()
        return self._endpoints.ask(functools.partial(self._attempt, request))

    def _ask_any(self, request: Callable[[Etcd3Client], T]) -> T:
        """For a request that does no harm when it is asked several times."""
        self._log_in()
        return self._endpoints.ask_any(functools.partial(self._attempt, request))

    def _log_in(self) -> None:
        def token(client: Etcd3Client) -> Any:
            assert self._password is not None
            login = {"name": self._user, "password": self._password.value}
            return client.post(client.get_url("/auth/authenticate"), json=login)["token"]

        if self._password and self._has_accounts and _TOKEN not in self._session.headers:
            try:
                self._set_token(self._endpoints.ask(functools.partial(self._attempt, token)))
            except Unreachable as error:
                if _NO_ACCOUNTS not in str(error):
                    raise
                log.warning("etcd has no accounts, so --ha-etcd-user is used once it has some")
                self._has_accounts = False

    def _set_token(self, token: str) -> None:
        # The headers are replaced whole, since other threads may be reading them.
        headers = self._session.headers.copy()
        headers.pop(_TOKEN, None)
        if token:
            headers[_TOKEN] = token
        self._session.headers = headers

    def _attempt(self, request: Callable[[Etcd3Client], T], client: Etcd3Client) -> T:
        try:
            return request(client)
        except (Etcd3Exception, OSError, KeyError) as error:
            detail = getattr(error, "detail_text", None) or repr(error)
            # A token ends with age, with a restart of etcd, and with a change to its accounts.
            if "auth" in detail or "user name is empty" in detail:
                self._set_token("")
                self._has_accounts = True
            raise Unreachable(f"etcd at {client.base_url} failed: {detail[:300]}") from error

    def _transact(self, conditions: list[Any], changes: list[Any]) -> bool:
        request: Any = {"compare": conditions, "success": changes, "failure": []}
        return bool(self._ask(lambda client: client.transaction(request)).get("succeeded"))

    def _condition(self, name: str, target: str, **value: int) -> dict[str, Any]:
        return {"key": _encode(self._prefix + name), "result": "EQUAL", "target": target, **value}

    def _put(self, name: str, value: object, lease: int = 0) -> dict[str, Any]:
        key, data = _encode(self._prefix + name), _encode(json.dumps(value))
        return {"request_put": {"key": key, "value": data, "lease": lease}}


def _password(settings: HaSettings, reloader: Reloader) -> Watched[str] | None:
    if bool(settings.etcd_user) != bool(settings.etcd_password_file):
        raise ValueError("--ha-etcd-user and --ha-etcd-password-file need each other")
    return reloader.secret(settings.etcd_password_file, True) if settings.etcd_user else None


def _tls(settings: HaSettings, reloader: Reloader) -> Watched[Tls]:
    authorities, certificate = settings.etcd_ca, settings.etcd_certificate
    tls = watch_client(reloader, authorities, certificate, settings.etcd_key)
    if settings.etcd_key and not certificate:
        raise ValueError("--ha-etcd-key needs --ha-etcd-certificate")
    if (authorities or certificate) and "https://" not in settings.etcd.lower():
        raise ValueError("the TLS files for etcd need an --etcd URL that begins with https://")
    return tls


def _encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
