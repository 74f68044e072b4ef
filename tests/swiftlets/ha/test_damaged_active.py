"""An active finds damage in its own log. On the simulated world."""

import pytest

from parleymq.stacks.model.message import NATIVE, Message
from parleymq.swiftlets.store.errors import Damage
from tests.support.ha_world import ADDRESS, World

BODY = b"damaged " * 2500
"""It is an extent of its own, so no other read finds the damage."""


def world_with_a_message(min_copies):
    world = World(0, min_copies=min_copies, etcd_failure_rate=0)
    assert world.run(10_000, world.is_whole)
    active = world.active()
    store, message = active.storage.store, Message(NATIVE, b"", BODY, ADDRESS)
    message.id = store.new_id()
    active.turn.call(store.queue_index(2).add, message, True)
    world.run(500)
    return world, active, message


def flip_a_bit(node):
    for file in node.disk.files.values():
        if (at := file.content.find(BODY)) >= 0:
            file.content[at] ^= 1
            file.durable = bytes(file.content)


def damage_while_alone(min_copies):
    world, active, message = world_with_a_message(min_copies)
    for node in world.nodes.values():
        if node is not active:
            node.kill()
    world.run(500)
    flip_a_bit(active)
    with pytest.raises(Damage):
        read(active)
    world.run(500)
    assert world.active() is active
    return world, active, message


def read(node):
    store = node.storage.store
    return [message.body for message in store.read(store.queue_index(2).ids(), 0, 1)]


def test_it_steps_down_once_a_standby_is_back():
    world, damaged, _ = damage_while_alone(min_copies=2)
    epoch = world.etcd.record.epoch
    world.heal()
    assert world.run(30_000, lambda: world.is_whole() and world.etcd.record.epoch > epoch)
    assert read(world.active()) == [BODY]
    assert damaged.instance.standby.identity.damage_found == 1
    assert not world.violations


def test_it_stays_if_the_damaged_segment_has_gone():
    world, active, message = damage_while_alone(min_copies=1)
    store = active.storage.store
    segment = store.catalog.find(message.id).segment
    active.turn.call(store.queue_index(2).remove, message.id, message.id + 1)
    assert world.run(60_000, lambda: segment not in store.log.segments)
    world.heal()
    assert world.run(30_000, world.is_whole)
    world.run(1000)
    assert active.storage.store is store


def test_it_steps_down_for_damage_that_only_the_cleaner_finds():
    world, damaged, _ = world_with_a_message(min_copies=2)
    epoch = world.etcd.record.epoch
    flip_a_bit(damaged)
    assert world.run(60_000, lambda: world.is_whole() and world.etcd.record.epoch > epoch)
    assert read(world.active()) == [BODY]
    assert not world.violations
