import sys
import types

import attrs
import pytest

import parleymq
from parleymq.negotiation import PluginError, hookimpl
from parleymq.swiftlets.kernel.kernel import StartError, Swiftlet
from parleymq.swiftlets.kernel.settings import setting


@attrs.frozen
class BellSettings:
    rings: int = setting(1, "How often it rings.")


@pytest.fixture
def events():
    return []


@pytest.fixture
def router_with(monkeypatch, events):
    class Recording(Swiftlet):
        fails = False

        async def start(self):
            if self.fails:
                raise StartError(f"{self.name} cannot start")
            events.append(f"+{self.name}")

        async def stop(self):
            events.append(f"-{self.name}")

    def make(*declarations, **options):
        classes = [type("Mine", (Recording,), declaration) for declaration in declarations]
        module = types.ModuleType("mine")
        module.parleymq_swiftlets = hookimpl(lambda: classes)
        monkeypatch.setitem(sys.modules, "mine", module)
        return parleymq.Router(plugin=["mine"], **options)

    return make


def test_swiftlets_start_in_dependency_order_and_stop_in_reverse(router_with, events):
    with router_with(
        {"name": "c", "requires": ("b",)}, {"name": "b"}, {"name": "a", "before": ("b",)}
    ):
        assert events == ["+a", "+b", "+c"]
    assert events[3:] == ["-c", "-b", "-a"]


def test_a_failed_start_stops_what_had_started(router_with, events):
    with pytest.raises(StartError, match="b cannot start"):
        router_with({"name": "a"}, {"name": "b", "requires": ("a",), "fails": True}).start()
    assert events == ["+a", "-a"]


def test_a_plugin_brings_settings_of_its_own(router_with):
    with router_with({"name": "bell", "settings_class": BellSettings}, bell_rings=3) as router:
        assert BellSettings(3) in [swiftlet.settings for swiftlet in router.kernel.swiftlets]


@pytest.mark.parametrize(
    ("declaration", "problem"),
    [
        ({"name": "net"}, "is refused: rename its Swiftlet 'net'"),
        ({}, "'mine' is refused: make .* a Swiftlet with a name"),
        ({"name": "a", "requires": ("b",)}, "'mine' is refused: its Swiftlet 'a' needs 'b'"),
        ({"name": "a", "requires": ("net",), "before": ("net",)}, "wait for each other"),
    ],
)
def test_a_bad_swiftlet_is_refused(router_with, declaration, problem):
    with pytest.raises(PluginError, match=problem):
        router_with(declaration).start()
