import types

import attrs
import pytest

from parleymq.negotiation import ConversionError, Converter, PluginError, Registry, Stack, hookimpl
from parleymq.plugins import discover
from parleymq.startup import router_registry
from testbed.stacks import CLIENT_STACKS

NEWEST = CLIENT_STACKS[-1]
MODULE = """
from parleymq.negotiation import Stack, hookimpl

@hookimpl
def parleymq_stacks():
    return [Stack(family="chess", version=1)]
"""


def plugin(*items, hook="parleymq_stacks"):
    module = types.ModuleType("plugin")
    setattr(module, hook, hookimpl(lambda: items))
    return module


def chess(version=1, **details):
    return Stack(family="chess", version=version, **details)


def lacking(name):
    frames = tuple(frame for frame in NEWEST.table.frames if frame.name != name)
    return attrs.evolve(NEWEST, version=9000, table=attrs.evolve(NEWEST.table, frames=frames))


def test_entry_points_and_named_modules_register_like_built_in_stacks(install):
    install("chess_installed", MODULE, entry_point=True)
    install("chess_named", MODULE.replace("version=1", "version=2"))
    registry = discover(["chess_named", "chess_installed"])
    origins = [registry.origin(stack) for stack in registry.stacks("chess")]
    assert origins == ["chess_installed-entry", "chess_named"]
    assert registry.origin(registry.stacks("smqp")[-1]).endswith(f"smqp.v{NEWEST.version}")


@pytest.mark.parametrize(
    ("name", "source", "problem"),
    [
        ("broken", "import no_such_module", "cannot be imported: ModuleNotFoundError"),
        ("hookless", "", "it has no hook"),
        ("misspelt", MODULE.replace("_stacks", "_stack"), "the hooks are .*parleymq_stacks"),
        ("argument", MODULE.replace("stacks()", "stacks(router)"), "router"),
        ("raising", MODULE.replace("version=1", "version=1/0"), "failed: ZeroDivisionError"),
        ("single", MODULE.replace("[", "").replace("]", ""), "must return a list"),
    ],
    ids=range(6),
)
def test_a_broken_plugin_is_refused_by_name(install, name, source, problem):
    install(f"plugin_{name}", source)
    with pytest.raises(PluginError, match=f"plugin 'plugin_{name}' is refused: .*{problem}"):
        router_registry([f"plugin_{name}"])


def test_a_broken_entry_point_is_refused_by_name(install):
    install("chess_broken", "raise RuntimeError('no board')", entry_point=True)
    with pytest.raises(PluginError, match=r"'chess_broken-entry' is refused: .*no board"):
        router_registry()


@pytest.mark.parametrize(
    ("stack", "problem"),
    [
        (attrs.evolve(NEWEST), f"{NEWEST.name} is already given by .*; choose another version"),
        (lacking("confirm"), "add confirm.sequence to the table"),
        (Stack(family="smqp", version=9000), "make it a ClientStack"),
        (Stack(family="Chess", version=1), "name the family in lower-case"),
        (chess("2"), "make the version a positive integer"),
        (chess(2, headers=(b"PARLEY",)), "which the hello claims"),
        (chess(2, headers=(b"much too long",)), "make each header 1 to 8 bytes"),
        ("chess 2", "must return Stack objects"),
    ],
)
def test_a_bad_stack_refuses_its_whole_plugin_and_says_what_to_change(stack, problem):
    registry = discover()
    with pytest.raises(PluginError, match=f"plugin 'mine' is refused: .*{problem}"):
        registry.register(plugin(chess(), stack), "mine")
    assert registry.stacks("chess") == []
    registry.register(plugin(chess()), "mine")


def test_a_foreign_header_has_one_claimant():
    registry, foreign = Registry(), chess(headers=(b"e2e4",))
    registry.register(plugin(foreign), "first")
    assert registry.claimant(b"e2e4 e7e5") is foreign
    assert registry.claimant(b"e2e") is None
    with pytest.raises(PluginError, match="which chess 1 claims"):
        registry.register(plugin(chess(2, headers=(b"e2",))), "second")


def test_a_release_drops_later_native_stacks_only():
    registry = Registry()
    registry.register(plugin(chess(3), chess(1), chess(2), chess(9, headers=(b"e2",))), "all")
    registry.keep_release(2)
    assert [stack.version for stack in registry.stacks("chess")] == [1, 2, 9]


def test_converters_register_by_family_and_version():
    model = attrs.make_class("Move", ["square"])
    converter = Converter(family="chess", version=1, model=model, to_wire=str, from_wire=model)
    registry = Registry()
    registry.register(plugin(converter, hook="parleymq_converters"), "mine")
    assert registry.converter("chess", 1) is converter
    with pytest.raises(ConversionError, match="no converter for chess 2"):
        registry.converter("chess", 2)
    lossy = attrs.evolve(converter, version=2, droppable={"square"})
    with pytest.raises(PluginError, match="remove 'square' from droppable"):
        registry.register(plugin(lossy, hook="parleymq_converters"), "other")
