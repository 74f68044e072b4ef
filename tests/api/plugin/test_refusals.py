"""Refused, disabled and rival plugins."""

import json

import pytest

import parleymq
from parleymq.cli.scaffold.source import converter_source
from parleymq.negotiation import PluginError, answer, offer
from parleymq.plugins import discover
from testbed import processes
from testbed.stacks import REGISTRY, VERSIONS
from tests.support.plugins import client_stack


def test_a_refused_plugin_stops_only_a_router(router, install, tmp_path):
    install("future", client_stack("PARLEYMQ_API = 1", "PARLEYMQ_API = 2"), entry_point=True)
    install("quitter", "raise SystemExit(3)", entry_point=True)
    env = {"PYTHONPATH": str(tmp_path), "PARLEYMQ_URL": router.url}
    listed = processes.parleymq("stacks", "--json", env=env)
    assert json.loads(listed.stdout)["smqp"] == VERSIONS
    assert b"'future-entry' is refused: it is for plugin API 2" in listed.stderr
    assert processes.parleymq("admin", "-c", "ls /", env=env).returncode == 0
    assert processes.parleymq("hello", env=env).stdout == b"smqp %d\n" % VERSIONS[-1]
    with pytest.raises(PluginError, match="--disable-plugin"):
        parleymq.Router().start()


def test_a_disabled_plugin_is_never_imported(install, tmp_path, monkeypatch):
    install("loud_one", "raise RuntimeError", entry_point=True)
    for name in ("loud_one", "loud-one", "loud_one-entry"):
        registry = discover(disabled=[name])
        assert (registry.refused, registry.left_out) == ([], ["loud_one-entry"])
    with parleymq.Router({"plugins": {"disabled": ["loud_one"]}}):
        pass
    env = {"PYTHONPATH": str(tmp_path)}
    with processes.RouterProcess(tmp_path / "router", "--disable-plugin", "loud_one", env=env):
        pass
    monkeypatch.setenv("PARLEYMQ_DISABLE_PLUGIN", "other loud_one")
    assert not discover().refused


def test_of_two_rivals_in_one_installation_the_later_is_refused(install):
    for name in ("rival_b", "rival_a"):
        install(name, client_stack(maker=name), entry_point=True)
    (refusal,) = discover().refused
    assert "'rival_b-entry' is refused: smqp 9000 is already given by 'rival_a" in str(refusal)


def test_rivals_at_two_ends_fall_back_to_a_common_version(install):
    ours, theirs = (install(name, client_stack(maker=name)) for name in ("ours", "theirs"))
    with parleymq.Router(plugin=[ours]) as router:
        for module, version in ((ours, 9000), (theirs, VERSIONS[-1])):
            with parleymq.connect(router.url, registry=discover([module])) as connection:
                assert connection.version == version


def test_rival_converters_are_told_apart_too(install):
    newest = REGISTRY.stacks("route")[-1]
    converter = REGISTRY.converter("route", newest.version)
    one, other = (
        discover([install(name, converter_source(converter, 9000, "same"))]).stacks("route")
        for name in ("route_one", "route_other")
    )
    assert answer(offer("route", one), one)[0].version == 9000
    assert answer(offer("route", one), other)[0].version == newest.version
