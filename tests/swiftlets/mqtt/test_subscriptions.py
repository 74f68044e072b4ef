"""Finding a session's subscriptions to a topic."""

import random

from parleymq.stacks.mqtt.engine.conversion import pack_identifier
from parleymq.stacks.mqtt.engine.requests import Options
from parleymq.stacks.mqtt.engine.topics import Filter
from parleymq.swiftlets.mqtt.subscriptions import Subscription, Subscriptions


def test_the_lookup_by_shape_agrees_with_trying_every_filter():
    chance, subscriptions, model = random.Random(1), Subscriptions(), {}

    def name(*wildcards):
        words = ["a", ".", "", "$share", "$x", *wildcards]
        return "/".join(chance.choices(words, k=chance.randint(1, 4))) or "a"

    for number in range(1000):
        text = chance.choice([name("+", "+"), name("+") + "/#", "#", "$share/a/#"])
        if text.startswith("$share/") and text != "$share/a/#":
            continue
        model[text] = Subscription(Filter(text), Options(qos=1, identifier=1 + number % 127))
        subscriptions.add(model[text])
        if len(model) > 30:
            subscriptions.remove(model.pop(chance.choice(list(model))).filter.text)
        topic = name()
        due = [s for s in model.values() if s.filter.matches(topic) and not s.filter.is_shared]
        grant = subscriptions.grant(topic, False)
        expected = b"".join(pack_identifier(each.identifier) for each in due)
        assert sorted(grant.identifiers if grant else b"") == sorted(expected), topic
