"""A group's keys in etcd, through its JSON gateway."""

import base64
import json
import urllib.parse
from collections.abc import Callable, Sequence
from typing import Any, Final, TypeVar

import attrs
import requests
from etcd3gw.client import Etcd3Client
from etcd3gw.exceptions import Etcd3Exception
from etcd3gw.lease import Lease

from .group import Presence, Record, Unreachable, View

T = TypeVar("T")

_TIMEOUT_SECONDS: Final = 1
_DEFAULT_PORT: Final = 2379


class Etcd:
    """After a failure it turns to the next endpoint."""

    def __init__(
        self, urls: Sequence[str], group: str, ca_file: str, certificate: str, key: str
    ) -> None:
        self._prefix = f"/parleymq/{group}/"
        self._session = requests.Session()
        # A proxy that the environment names is for the internet, not for this.
        self._session.trust_env = False
        self._session.verify = ca_file or True
        self._session.cert = (certificate, key or certificate) if certificate else None
        self._clients = [self._client(url) for url in urls]

    def close(self) -> None:
        self._session.close()

    def grant(self, seconds: int) -> int:
        return self._ask(lambda client: client.lease(seconds).id)

    def renew(self, lease: int) -> bool:
        return self._ask(lambda client: Lease(lease, client).refresh() > 0)

    def revoke(self, lease: int) -> None:
        self._ask(lambda client: Lease(lease, client).revoke())

    def announce(self, instance: str, presence: Presence, lease: int) -> None:
        self._transact([], [self._put(f"instances/{instance}", attrs.asdict(presence), lease)])

    def read(self) -> View:
        found: Any = self._ask(lambda client: client.get_prefix(self._prefix))
        view, presences = View(), {}
        for data, about in found:
            name, value = about["key"].decode().removeprefix(self._prefix), json.loads(data)
            if name == "record":
                record = _restore(Record, value)
                view = attrs.evolve(view, record=record, revision=int(about["mod_revision"]))
            elif name == "active":
                view = attrs.evolve(view, active=value, active_lease=int(about["lease"]))
            elif name.startswith("instances/"):
                presences[name.removeprefix("instances/")] = _restore(Presence, value)
        return attrs.evolve(view, presences=presences)

    def campaign(self, revision: int, record: Record, instance: str, lease: int) -> None:
        self._transact(
            [
                self._is("record", "MOD", mod_revision=revision),
                self._is("active", "CREATE", create_revision=0),
            ],
            [self._put("record", attrs.asdict(record)), self._put("active", instance, lease)],
        )

    def amend(self, revision: int, record: Record, lease: int) -> bool:
        return self._transact(
            [
                self._is("record", "MOD", mod_revision=revision),
                self._is("active", "LEASE", lease=lease),
            ],
            [self._put("record", attrs.asdict(record))],
        )

    def _client(self, url: str) -> Etcd3Client:
        parts = urllib.parse.urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError(f"{url!r} is not http://HOST:PORT or https://HOST:PORT")
        return Etcd3Client(
            parts.hostname,
            parts.port or _DEFAULT_PORT,
            parts.scheme,
            timeout=_TIMEOUT_SECONDS,
            api_path="/v3/",
            session=self._session,
        )

    def _ask(self, question: Callable[[Etcd3Client], T]) -> T:
        client = self._clients[0]
        try:
            return question(client)
        except (Etcd3Exception, OSError, KeyError) as error:
            self._clients.append(self._clients.pop(0))
            detail = getattr(error, "detail_text", None) or repr(error)
            raise Unreachable(f"etcd at {client.base_url} failed: {detail[:300]}") from error

    def _transact(self, conditions: list[Any], changes: list[Any]) -> bool:
        request: Any = {"compare": conditions, "success": changes, "failure": []}
        return bool(self._ask(lambda client: client.transaction(request)).get("succeeded"))

    def _is(self, name: str, target: str, **value: int) -> dict[str, Any]:
        return {"key": _encode(self._prefix + name), "result": "EQUAL", "target": target, **value}

    def _put(self, name: str, value: object, lease: int = 0) -> dict[str, Any]:
        key, data = _encode(self._prefix + name), _encode(json.dumps(value))
        return {"request_put": {"key": key, "value": data, "lease": lease}}


def _encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _restore(kind: type[Any], saved: dict[str, Any]) -> Any:
    """Keys that a later release added are passed over."""
    known = {name: saved[name] for name in attrs.fields_dict(kind) if name in saved}
    return kind(**{n: tuple(v) if isinstance(v, list) else v for n, v in known.items()})
