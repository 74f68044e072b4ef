"""Keeps a label on the active instance's pod alone, so that a Service can select it.

Readiness cannot do that job: a StatefulSet and a disruption budget need the standbys to be ready.
The label only guides clients. A pod that has it wrongly is a standby, and refuses them.
"""

import functools
from collections.abc import Callable
from http import HTTPStatus
from typing import Final

from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.kernel.turn import Turn

from .api import ApiServer, Refused

log = limited_log("ha")

LABEL: Final = "parleymq/active"
_TICK_MS: Final = 50
_RETRY_MS: Final = 1000
_RECHECK_MS: Final = 5000
"""A former active's request may arrive late, so the active keeps checking."""


class PodLabel:
    def __init__(
        self, turn: Turn, api: ApiServer, group: str, pod: str, is_active: Callable[[], bool]
    ) -> None:
        self._turn = turn
        self._api = api
        self._group = group
        self._pod = pod
        self._is_active = is_active
        self._path = f"/api/v1/namespaces/{api.namespace}/pods"
        self._was_active = False
        self._is_busy = False
        self._due_ms: int | None = 0
        self._is_failing = False
        self._ticker = turn.every(_TICK_MS, self._tick)

    def stop(self) -> None:
        self._ticker.cancel()

    def _tick(self) -> None:
        is_active = self._is_active()
        is_due = self._due_ms is not None and self._turn.monotonic_ms() >= self._due_ms
        if not self._is_busy and (is_due or is_active != self._was_active):
            self._is_busy, self._was_active = True, is_active
            job = self._claim if is_active else functools.partial(self._set, self._pod, None)
            self._turn.offload("pod-label", job, self._done)

    def _claim(self) -> None:
        pods = self._api.request("GET", f"{self._path}?labelSelector={LABEL}%3D{self._group}")
        labelled = {pod["metadata"]["name"] for pod in pods["items"]}
        if self._pod not in labelled:
            self._set(self._pod, self._group)
        for pod in labelled - {self._pod}:
            try:
                # An active that hangs, or whose machine is gone, cannot remove its own label.
                self._set(pod, None)
            except Refused as refusal:
                if refusal.status != HTTPStatus.NOT_FOUND:
                    raise

    def _set(self, pod: str, value: str | None) -> None:
        patch = {"metadata": {"labels": {LABEL: value}}}
        self._api.request("PATCH", f"{self._path}/{pod}", patch, "application/merge-patch+json")

    def _done(self, _: None, error: Exception | None) -> None:
        self._is_busy, now_ms = False, self._turn.monotonic_ms()
        if error is None:
            self._due_ms = now_ms + _RECHECK_MS if self._was_active else None
        else:
            self._due_ms = now_ms + _RETRY_MS
            if not self._is_failing:
                log.warning("the label %s may be on the wrong pod: %s", LABEL, error)
        self._is_failing = error is not None
