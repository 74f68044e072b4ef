"""Keeps a group's entries as the annotations of one Lease object.

A change is a JSON patch whose conditions are `test` operations, which the API server applies
atomically. Unlike a condition on the object's version, that lets instances write their own entries
at the same time without having to try again.
"""

import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, Final

from .api import ApiServer, Refused

_PREFIX: Final = "parleymq/"
_POINTER: Final = "/metadata/annotations/parleymq~1"
_GROUP_NAME: Final = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


class LeaseObject:
    def __init__(self, api: ApiServer, group: str) -> None:
        if not _GROUP_NAME.fullmatch(group):
            raise ValueError(
                f"Kubernetes takes no name such as {group!r}; give --ha-group up to 63 lower-case"
                " letters and digits, with hyphens between them"
            )
        self._api = api
        self._name = f"{group}-election"
        self._path = f"/apis/coordination.k8s.io/v1/namespaces/{api.namespace}/leases/{self._name}"

    def get(self) -> dict[str, str]:
        try:
            return _entries(self._api.request("GET", self._path))
        except Refused as refusal:
            if refusal.status != HTTPStatus.NOT_FOUND:
                raise
            return {}

    def create(self, entries: Mapping[str, str]) -> None:
        annotations = {_PREFIX + key: value for key, value in entries.items()}
        lease = {"metadata": {"name": self._name, "annotations": annotations}}
        try:
            # A PUT without a version only creates. A Role can limit it to one name, unlike a POST.
            self._api.request("PUT", self._path, lease)
        except Refused:
            if not self.get():
                raise

    def change(
        self, expected: Mapping[str, str], changes: Mapping[str, str | None]
    ) -> tuple[bool, dict[str, str]]:
        patch = [{"op": "test", "path": _POINTER + k, "value": v} for k, v in expected.items()]
        for key, value in changes.items():
            # To remove what is absent is an error, so it is added first.
            patch.append({"op": "add", "path": _POINTER + key, "value": value or ""})
            if value is None:
                patch.append({"op": "remove", "path": _POINTER + key})
        try:
            lease = self._api.request("PATCH", self._path, patch, "application/json-patch+json")
        except Refused as refusal:
            if refusal.status == HTTPStatus.NOT_FOUND:
                return False, {}
            if refusal.status != HTTPStatus.UNPROCESSABLE_ENTITY:
                raise
            # A failed test has the same status as a patch that a policy of the cluster forbids.
            entries = self.get()
            if entries and expected.items() <= entries.items():
                raise
            return False, entries
        return True, _entries(lease)


def _entries(lease: Any) -> dict[str, str]:
    annotations = lease["metadata"].get("annotations", {}).items()
    return {key.removeprefix(_PREFIX): text for key, text in annotations if key.startswith(_PREFIX)}
