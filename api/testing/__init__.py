"""The pytest plugin. Every pytest run loads it, so each fixture imports what it needs itself."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from parleymq.embedded import Router

RECORD_OPTION = "--parleymq-record"


def pytest_addoption(parser: pytest.Parser) -> None:
    summary = "record the bytes of each stack under the conformance kit that has no recording yet"
    parser.getgroup("parleymq").addoption(RECORD_OPTION, action="store_true", help=summary)


def pytest_configure(config: pytest.Config) -> None:
    for marker in (
        "parleymq_router(**options): the options of that fixture's router",
        "parleymq_network(**releases): the names and releases of that fixture's routers, in order",
    ):
        config.addinivalue_line("markers", marker)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    given = metafunc.definition.iter_markers("parametrize")
    if "parleymq_version" in metafunc.fixturenames and not any(
        "parleymq_version" in mark.args[0] for mark in given if mark.args
    ):
        metafunc.parametrize("parleymq_version", _versions("smqp"), indirect=True)


@pytest.fixture
def parleymq_router(
    request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Router]:
    """An empty router on a free port, with `url` and `amqp_url`. PARLEYMQ_URL names it."""
    from parleymq.embedded import Router

    marker = request.node.get_closest_marker("parleymq_router")
    with Router(**(marker.kwargs if marker else {})) as router:
        monkeypatch.setenv("PARLEYMQ_URL", router.url)
        yield router


@pytest.fixture
def parleymq_version(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> int:
    """Runs the test once for each installed client version, with its connections pinned to it."""
    monkeypatch.setenv("SWIFTMQ_SMQP_VERSION", str(request.param))
    return int(request.param)


@pytest.fixture
def parleymq_network(request: pytest.FixtureRequest) -> Iterator[dict[str, Router]]:
    """Routers by name, linked in a chain: `old`, `middle` and `new`, each of another release."""
    from .networks import chain

    if marker := request.node.get_closest_marker("parleymq_network"):
        releases = marker.kwargs
    else:
        links = _versions("smqpr")
        releases = {"old": links[0], "middle": links[len(links) // 2], "new": 0}
    with chain(releases) as routers:
        yield routers


def _versions(family: str) -> list[int]:
    from parleymq.plugins import family_registry

    return [stack.version for stack in family_registry(family).stacks(family)]
