"""Connects to the service that elects a group's active: etcd, or the Kubernetes API."""

import contextlib
from collections.abc import Callable, Iterator

from parleymq.swiftlets.kernel.kernel import Kernel, StartError
from parleymq.swiftlets.kernel.settings import declared

from .group import CoordinationService
from .settings import HaSettings


@contextlib.contextmanager
def connect(
    settings: HaSettings, kernel: Kernel, is_active: Callable[[], bool]
) -> Iterator[CoordinationService]:
    _refuse_unused(settings)
    with contextlib.ExitStack() as cleanup:
        try:
            if settings.kubernetes:
                service = _kubernetes(settings, kernel, is_active, cleanup)
            else:
                from .etcd import Etcd

                service = cleanup.enter_context(contextlib.closing(Etcd(settings, kernel.reloader)))
        except ValueError as error:
            raise StartError(str(error)) from error
        yield service


def _kubernetes(
    settings: HaSettings,
    kernel: Kernel,
    is_active: Callable[[], bool],
    cleanup: contextlib.ExitStack,
) -> CoordinationService:
    from .kubernetes.api import ApiServer
    from .kubernetes.election import KubernetesElection
    from .kubernetes.lease_object import LeaseObject
    from .kubernetes.pod_label import PodLabel

    api = cleanup.enter_context(contextlib.closing(ApiServer(settings, kernel.reloader)))
    entries = LeaseObject(api, settings.group)
    if pod := settings.kubernetes_pod:
        cleanup.callback(PodLabel(kernel.turn, api, settings.group, pod, is_active).stop)
    return KubernetesElection(entries, kernel.turn.clock.monotonic_ms)


def _refuse_unused(settings: HaSettings) -> None:
    unused, relation = (
        ("etcd", "cannot be used with") if settings.kubernetes else ("kubernetes", "needs")
    )
    for setting in declared({"ha": HaSettings}):
        if setting.key.startswith(unused) and getattr(settings, setting.key) != setting.default:
            raise StartError(f"--{setting.flag} {relation} --ha-kubernetes")
