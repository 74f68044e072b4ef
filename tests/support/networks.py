"""Embedded routers that are linked to each other, and ways to look into them."""

import contextlib

import parleymq
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.routing.swiftlet import RoutingSwiftlet
from testbed.waiting import eventually


class Network(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.routers = {}

    def start(self, name, *dialled, config=None, **options):
        """`dialled` are routers' names, or URLs. A router keeps its data and port by name."""
        connect = [self.routers[each].url if each in self.routers else each for each in dialled]
        if name in self.routers:
            options.setdefault("port", self.routers[name].port)
            self.routers[name].stop()
        options.setdefault("data", self.folder / name)
        router = parleymq.Router(config, name=name, connect=connect, **options)
        self.routers[name] = self.enter_context(router)
        return router

    def chain(self, **releases):
        """Each dials the one before it. Returns once the two ends reach each other."""
        names = list(releases)
        for index, name in enumerate(names):
            self.start(name, *names[max(index - 1, 0) : index], release=releases[name])
        self.linked(names[0], names[-1])

    def session(self, name, url=None, **options):
        connection = parleymq.connect(url or self.routers[name].url, reconnect=False)
        self.callback(_close, connection)
        return connection.session(**options)

    def routing(self, name, method, *arguments, **options):
        """Call a method of that router's Routing Swiftlet."""
        return self.routers[name].call(
            lambda kernel: getattr(kernel.get(RoutingSwiftlet), method)(*arguments, **options)
        )

    def host(self, name, function):
        """Call a function with that router's default virtual host."""
        return self.routers[name].call(
            lambda kernel: function(kernel.get(QueuesSwiftlet).host("/"))
        )

    def linked(self, one, other, wanted=True):
        eventually(lambda: self.routing(one, "reachable", other) == wanted)
        if wanted:
            eventually(lambda: self.routing(other, "reachable", one))

    def view(self, name, other):
        """What one router knows of another."""
        return next(each for each in self.routing(name, "routers") if each.name == other)

    def heard(self, name, other, subscriptions):
        eventually(lambda: self.view(name, other).subscriptions == subscriptions)

    def backlog(self, name, other, topics=False):
        backlogs = self.routing(name, "backlogs")
        return next(each for each in backlogs if (each.router, each.topics) == (other, topics))


def take(consumer, count):
    """The bodies of the next messages, which are acknowledged."""
    bodies = []
    for _ in range(count):
        message = consumer.receive(timeout=30)
        assert message is not None, f"only {len(bodies)} of {count} messages came"
        message.ack()
        bodies.append(message.body)
    return bodies


def _close(connection):
    # Its router may have been stopped.
    with contextlib.suppress(ConnectionError):
        connection.close()
