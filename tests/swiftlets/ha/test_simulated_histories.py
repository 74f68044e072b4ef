import pytest

from parleymq.swiftlets.ha.in_sync import InSyncSet
from tests.support.ha_world import history
from tests.support.seeds import seeds

SEEDS = seeds("SOAK_HA_HISTORIES", quick=10, long=150)


@pytest.mark.parametrize("election", ["on etcd", "on Kubernetes"])
@pytest.mark.parametrize("seed", SEEDS)
def test_no_history_loses_a_confirmed_message(seed, election, caplog):
    assert history(seed, on_kubernetes=election == "on Kubernetes") == []
    assert [record.exc_info for record in caplog.records if record.exc_info] == []


def test_the_checker_sees_a_member_that_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(InSyncSet, "_awaited", lambda self: frozenset())
    found = (problem for seed in range(100) for problem in history(seed))
    assert any("confirmed" in problem for problem in found)


@pytest.mark.parametrize(
    ("guard", "broken"),
    [
        ("standby.has_witnesses", lambda *arguments: True),
        ("truncation.set_aside", lambda *arguments: None),
    ],
)
@pytest.mark.long
def test_the_checker_sees_a_guard_that_is_taken_out(monkeypatch, guard, broken):
    monkeypatch.setattr(f"parleymq.swiftlets.ha.{guard}", broken)
    found = (problem for seed in range(300) for problem in history(seed))
    assert any("lacks the confirmed" in problem for problem in found)
