"""The metrics of an HA group. A router that runs alone gives them no samples."""

from collections.abc import Iterator

from parleymq.swiftlets.ha.swiftlet import HaSwiftlet

from .text import Family, labels, single


def of_instance(ha: HaSwiftlet) -> Iterator[Family]:
    """Yield what every instance says of itself, also as a standby."""
    for name, summary, value in (
        ("ha_active", "1 on the active instance, and 0 on the others.", ha.kernel.is_serving()),
        ("ha_in_sync", "1 on the active, and on a standby that could take over.", ha.is_in_sync()),
    ):
        yield single(name, summary, int(value) if ha.settings.group else None)


def of_group(ha: HaSwiftlet) -> Iterator[Family]:
    """Yield what the active knows of all instances."""
    instances = ha.instances()
    down = sum(each.state == "down" for each in instances.values())
    for name, summary, value in (
        ("ha_copies", "Running instances of the HA group that are in sync.", ha.copies()),
        ("ha_min_copies", "How many must be, for publishers to go on.", ha.settings.min_copies),
        ("ha_instances_down", "Instances that have stopped, and were not removed.", down),
    ):
        yield single(name, summary, value if instances else None)
    by_id = [(labels(id=id), each) for id, each in instances.items()]
    up = [
        (labels(id=id, address=each.address or ""), int(each.state == "up"))
        for id, each in instances.items()
    ]
    lag = [(at, each.lag_bytes) for at, each in by_id if each.lag_bytes is not None]
    damage = [(at, each.damage_found) for at, each in by_id]
    set_aside = [(at, len(each.set_aside)) for at, each in by_id]
    yield Family("ha_instance_up", "0 while an instance is down.", up)
    yield Family("ha_lag_bytes", "How much of the log a standby has yet to sync.", lag)
    yield Family("ha_damage_found_total", "Times that an instance's copy was damaged.", damage)
    yield Family("ha_set_aside_files", "Files of messages that the active lacks.", set_aside)
