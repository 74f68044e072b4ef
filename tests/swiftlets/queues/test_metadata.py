"""A queue's saved metadata can go back and forth between releases."""

import attrs

from parleymq.swiftlets.queues.metadata import Metadata, TopicSubscription

SUBSCRIPTION = {"name": "s", "user": "u", "pattern": "news.#", "selector": ""}


def test_the_keys_of_a_later_release_are_kept_at_every_depth():
    saved = {
        "native": True,
        "subscription": SUBSCRIPTION | {"later": [1], "unknown": 0},
        "shared": True,
        "backlog": {"router": "r", "topics": False, "later": None},
        "later": {"empty": ""},
        "unknown": False,
    }
    changed = attrs.evolve(Metadata.from_saved(saved), shared=False)
    assert changed.to_saved() == saved | {"shared": False}


def test_a_key_of_a_later_release_does_not_make_it_another_subscription():
    metadata = Metadata.from_saved({"subscription": SUBSCRIPTION | {"later": 1}})
    assert metadata.subscription == TopicSubscription(**SUBSCRIPTION)


def test_only_what_is_set_is_saved():
    assert Metadata().to_saved() == {}
    metadata = Metadata(native=True, subscription=TopicSubscription(**SUBSCRIPTION))
    assert metadata.to_saved() == {"native": True, "subscription": SUBSCRIPTION, "shared": False}
