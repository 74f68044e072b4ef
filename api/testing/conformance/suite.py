"""The kit's tests, and which stacks each of them runs on."""

import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import pytest

from parleymq.embedded import Router
from parleymq.negotiation import Converter, PluginError, Registry, Stack
from parleymq.plugins import discover
from parleymq.stacks.jndi.engine import features as jndi
from parleymq.stacks.kit.table import Feature, TableStack
from parleymq.stacks.mgmt.engine import features as mgmt
from parleymq.stacks.smqp.engine import features as messaging
from parleymq.stacks.smqp.engine.features import ClientStack
from parleymq.stacks.smqpha.engine import features as ha
from parleymq.stacks.smqpr.engine import features as routing
from parleymq.startup import router_registry

from .. import RECORD_OPTION
from . import (
    exchanges,
    ha_behaviours,
    offline,
    operations,
    recordings,
    samples,
    service_behaviours,
    smqp_behaviours,
)
from .rig import Rig

_BEHAVIOURS = smqp_behaviours.BEHAVIOURS | service_behaviours.BEHAVIOURS | ha_behaviours.BEHAVIOURS
_EXCHANGES: dict[str, Callable[[Rig, Stack], None]] = {
    messaging.FAMILY: exchanges.between_clients,
    routing.FAMILY: exchanges.between_routers,
    routing.ROUTE_FAMILY: exchanges.between_routers,
    routing.NOTICE_FAMILY: exchanges.between_routers,
    jndi.FAMILY: service_behaviours.between_contexts,
    mgmt.FAMILY: service_behaviours.between_admins,
    ha.FAMILY: ha_behaviours.between_instances,
    ha.LOG_FAMILY: ha_behaviours.between_instances,
    ha.STATE_FAMILY: ha_behaviours.between_instances,
}
_KINDS: dict[str, type[Stack]] = {"client": ClientStack, "table": TableStack}
"""The stacks that a test is for, by the first word of its name."""
_registry_with = functools.cache(discover)


class Conformance:
    modules: ClassVar[tuple[str, ...]] = ()
    """The plugin's modules, whose native stacks are tested. If empty, the built-in ones are."""
    released: ClassVar[bool] = False
    """Whether a stack without a recording fails."""
    values: ClassVar[Sequence[Any]] = samples.MODELS
    """The samples for converters. Together they must give each field every type it may have."""
    behaviours: ClassVar[Mapping[Feature, Callable[[Rig], None]]] = {}
    """A check for each feature that the plugin defines itself."""
    calls: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """By an operation's name, fields for which it returns a result, where the kit finds none."""

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        check = metafunc.function.__name__
        if "stack" not in metafunc.fixturenames:
            return
        stacks = self._stacks()
        if check == "test_feature":
            cases = [(s, f) for s in stacks for f in self._checked_features(s)]
            ids = [f"{stack.name}-{feature.name}" for stack, feature in cases]
            metafunc.parametrize(("stack", "feature"), cases, ids=ids)
        elif check == "test_operation":
            calls = [(s, name) for s in stacks for name in getattr(s, "operations", ())]
            ids = [f"{stack.name}-{name}" for stack, name in calls]
            metafunc.parametrize(("stack", "operation"), calls, ids=ids)
        elif check == "test_exchange":
            pairs = [(s, other) for s in stacks for other in self._partners(s, stacks)]
            ids = [f"{stack.name}-{other.version}" for stack, other in pairs]
            metafunc.parametrize(("stack", "other"), pairs, ids=ids)
        else:
            kind = _KINDS.get(check.split("_")[1], Stack)
            stacks = [stack for stack in stacks if isinstance(stack, kind)]
            metafunc.parametrize("stack", stacks, ids=[stack.name for stack in stacks])

    @pytest.fixture(scope="class")
    @classmethod
    def shared_router(cls) -> Iterator[Router]:
        with Router(plugin=list(cls.modules)) as router:
            yield router

    @pytest.fixture
    def rig(
        self, stack: Stack, shared_router: Router, caplog: pytest.LogCaptureFixture
    ) -> Iterator[Rig]:
        with Rig(stack, self._registry(), self.modules, shared_router) as rig:
            yield rig
        for record in caplog.get_records("call"):
            assert record.levelno < logging.ERROR or not record.exc_info, record.getMessage()

    def test_a_router_accepts_it(self) -> None:
        try:
            router_registry(self.modules)
        except PluginError as error:
            pytest.fail(str(error), pytrace=False)
        assert self._stacks(), f"{self.modules} has no native stack"

    def test_table_fits_the_kit(self, stack: TableStack) -> None:
        offline.fits_the_kit(self._registry(), stack)

    def test_round_trips(self, stack: Stack) -> None:
        if isinstance(stack, TableStack):
            offline.frames_round_trip(stack)
        if found := self._converter(stack):
            offline.values_round_trip(*found)

    def test_damaged_input_is_refused(self, stack: Stack) -> None:
        if isinstance(stack, TableStack):
            offline.damaged_frames_are_refused(stack)
        if found := self._converter(stack):
            offline.damaged_values_are_refused(*found)

    def test_isolation(self, stack: Stack) -> None:
        offline.stands_alone(self._registry(), stack)

    def test_feature(self, rig: Rig, feature: Feature) -> None:
        {**_BEHAVIOURS, **self.behaviours}[feature](rig)

    def test_exchange(self, rig: Rig, other: Stack) -> None:
        _EXCHANGES[other.family](rig, other)

    def test_client_frames_have_behaviour(self, stack: ClientStack) -> None:
        exchanges.frames_have_behaviour(stack)

    def test_operation(self, rig: Rig, operation: str) -> None:
        operations.check(rig, operation, self.calls.get(operation))

    def test_client_messages_outlive_the_stack(self, rig: Rig, tmp_path: Path) -> None:
        exchanges.stored_messages_outlive(rig, tmp_path)

    def test_client_bad_input_ends_one_connection(self, rig: Rig) -> None:
        exchanges.bad_input_ends_one_connection(rig)

    def test_recording(self, stack: Stack, request: pytest.FixtureRequest) -> None:
        recording = request.path.parent / "recordings" / f"{stack.family}-{stack.version}.txt"
        if not recording.exists() and not request.config.getoption(RECORD_OPTION, False):
            advice = f"{stack.name} has no recording: release it with pytest {RECORD_OPTION}"
            assert not self.released, advice
            pytest.skip(advice)
        lines = recordings.of_table(stack, self.modules) if isinstance(stack, TableStack) else []
        if found := self._converter(stack):
            lines += recordings.of_converter(*found)
        if not recording.exists():
            recording.parent.mkdir(exist_ok=True)
            recording.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        recordings.compare(lines, recording)

    def _registry(self) -> Registry:
        return _registry_with(tuple(self.modules))

    def _stacks(self) -> list[Stack]:
        registry = self._registry()
        stacks = registry.all_stacks()
        return [s for s in stacks if not s.is_foreign and self._is_tested(registry.module(s))]

    def _is_tested(self, module: str) -> bool:
        return module in self.modules if self.modules else module.startswith("parleymq.")

    def _converter(self, stack: Stack) -> tuple[Converter[Any], list[Any]] | None:
        """Return the stack's converter and its samples. A stack without a table must have them."""
        registry = self._registry()
        if isinstance(stack, TableStack) and not registry.has_converter(stack):
            return None
        converter = registry.converter(stack.family, stack.version)
        values = [value for value in self.values if isinstance(value, converter.model)]
        assert values, f"give the test class values=(...) of {converter.model.__name__}"
        return converter, values

    def _checked_features(self, stack: Stack) -> list[Feature]:
        declared = stack.features | stack.required() if isinstance(stack, TableStack) else ()
        checked = (f for f in declared if f in _BEHAVIOURS or f in self.behaviours)
        return sorted(checked, key=lambda feature: feature.name)

    def _partners(self, stack: Stack, tested: list[Stack]) -> list[Stack]:
        """Return the stacks to pair it with, so that no pair of tested stacks runs twice."""
        if stack.family not in _EXCHANGES:
            return []
        family = self._registry().stacks(stack.family)
        return [other for other in family if other not in tested or other.version <= stack.version]
