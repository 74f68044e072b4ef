"""Connects to the service that elects a group's active: etcd, or the Kubernetes API."""

import contextlib
from collections.abc import Callable, Iterator

from parleymq.swiftlets.kernel.kernel import StartError
from parleymq.swiftlets.kernel.settings import declared
from parleymq.swiftlets.kernel.turn import Turn

from .group import CoordinationService
from .settings import HaSettings


@contextlib.contextmanager
def connect(
    settings: HaSettings, turn: Turn, is_active: Callable[[], bool]
) -> Iterator[CoordinationService]:
    _refuse_unused(settings)
    with contextlib.ExitStack() as cleanup:
        try:
            if settings.kubernetes:
                service = _kubernetes(settings, turn, is_active, cleanup)
            else:
                from .etcd import Etcd

                service = cleanup.enter_context(contextlib.closing(Etcd(settings)))
        except ValueError as error:
            raise StartError(str(error)) from error
        yield service


def _kubernetes(
    settings: HaSettings, turn: Turn, is_active: Callable[[], bool], cleanup: contextlib.ExitStack
) -> CoordinationService:
    from .kubernetes.api import ApiServer
    from .kubernetes.election import KubernetesElection
    from .kubernetes.lease_object import LeaseObject
    from .kubernetes.pod_label import PodLabel

    api = cleanup.enter_context(contextlib.closing(ApiServer(settings)))
    entries = LeaseObject(api, settings.group)
    if pod := settings.kubernetes_pod:
        cleanup.callback(PodLabel(turn, api, settings.group, pod, is_active).stop)
    return KubernetesElection(entries, turn.clock.monotonic_ms)


def _refuse_unused(settings: HaSettings) -> None:
    unused, relation = (
        ("etcd", "cannot be used with") if settings.kubernetes else ("kubernetes", "needs")
    )
    for setting in declared({"ha": HaSettings}):
        if setting.key.startswith(unused) and getattr(settings, setting.key) != setting.default:
            raise StartError(f"--{setting.flag} {relation} --ha-kubernetes")
