"""Embedded routers, linked to each other."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from parleymq.embedded import Router
from parleymq.swiftlets.routing.swiftlet import RoutingSwiftlet

T = TypeVar("T")

PATIENCE_SECONDS = 30


@contextlib.contextmanager
def chain(releases: Mapping[str, int], **options: Any) -> Iterator[dict[str, Router]]:
    """Start routers that each dial the one before, and yield them once all have routes."""
    with contextlib.ExitStack() as running:
        routers: dict[str, Router] = {}
        for name, release in releases.items():
            dialled = [router.url for router in routers.values()][-1:]
            router = Router(name=name, release=release, connect=dialled, **options)
            routers[name] = running.enter_context(router)

        def are_linked() -> bool:
            return all(
                ask_routing(router, RoutingSwiftlet.reachable, other)
                for name, router in routers.items()
                for other in routers.keys() - {name}
            )

        wait_until(are_linked, f"the routers {dict(releases)} found no routes to each other")
        yield routers


def ask_routing(router: Router, method: Callable[..., T], *arguments: Any) -> T:
    return router.call(lambda kernel: method(kernel.get(RoutingSwiftlet), *arguments))


def wait_until(condition: Callable[[], object], problem: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{problem} within {PATIENCE_SECONDS} s")
        time.sleep(0.01)
