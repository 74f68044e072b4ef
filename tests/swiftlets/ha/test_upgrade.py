"""A group goes from each released package to today's code and back, one instance at a time."""

import contextlib

import pytest

import parleymq
from testbed.processes import COMMAND
from testbed.releases import RELEASED, released_command
from testbed.waiting import eventually
from tests.support.ha_load import Load


def is_in_sync(group, member):
    """Ask as an operator does: the probe, or `/instances` where the release has no such probe."""
    if member.command == COMMAND:
        return member.is_in_sync()
    with contextlib.suppress(parleymq.ParleyError, parleymq.NegotiationError):
        rows = [row for row in group.instances() if row["address"] == f"127.0.0.1:{member.port}"]
        return any(row["in_sync"] and row["role"] != "absent" for row in rows)


@pytest.mark.timeout(1200)
@pytest.mark.long
@pytest.mark.parametrize("commit", RELEASED)
def test_a_rolling_upgrade_and_downgrade_lose_nothing_under_load(new_group, commit):
    released, group = released_command(commit), new_group()
    for _ in range(3):
        group.add().command = released
        group.members[-1].start()
    group.wait_for_copies(3)
    with Load(group) as load:

        def restart(member):
            member.start()
            eventually(lambda: is_in_sync(group, member), 90)
            load.wait_for_progress()

        for command in (COMMAND, released):
            for number, member in enumerate([*group.standbys(), group.active()]):
                assert member.stop() == 0
                member.command = command
                restart(member)
                if number == 0:
                    # A crash while the releases are mixed must do no harm either.
                    active = group.active()
                    active.kill()
                    restart(active)
        assert load.violations() == []
