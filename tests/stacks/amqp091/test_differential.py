"""Sends the same random operations to ParleyMQ and RabbitMQ, and compares all that comes back.

RabbitMQ works behind its answers, so after each operation it is asked until it has reached the same
state. What docs/coming-from-rabbitmq.md lists as different is left out, and so is what RabbitMQ
leaves to chance: the order among queues, and which of several consumers gets a message.
"""

import math
import random
import time

import attrs
import pytest
from pika.spec import Basic, Exchange, Queue

import parleymq
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from testbed.web import http_url
from tests.stacks.amqp091.differential_side import EXCHANGES, QUEUES, Side
from tests.support.field_values import Field
from tests.support.seeds import seeds

SEEDS = seeds("SOAK_AMQP091_SEEDS", quick=4, long=80)
STEPS = 120
BODY_BYTES = 3
KEYS = ("a", "b", "a.b", *QUEUES)
PATTERNS = (*KEYS, "#", "a.*", "*")
TYPES = ("classic", "quorum")
# Dead letters go to a queue that has no rules, since RabbitMQ moves them in its own time.
DYING = {"dead-letter-exchange": "", "dead-letter-routing-key": "dead"}
COMMON_RULES = (
    {},
    DYING,
    DYING | {"max-length": 3},
    DYING | {"max-length": 4, "overflow": "drop-head"},
    {"max-length": 2, "overflow": "reject-publish"},
    {"max-length": 5},
    DYING | {"max-length-bytes": 4 * BODY_BYTES},
    {"overflow": "reject-publish"},
    {"overflow": "drop-head"},
    {"message-ttl": 3_600_000},
)
RULES = {
    "classic": (
        *COMMON_RULES,
        DYING | {"max-length": 3, "overflow": "reject-publish-dlx"},
        {"queue-mode": "lazy", "max-length": 1},
    ),
    "quorum": (
        *COMMON_RULES,
        DYING | {"delivery-limit": 1},
        {"delivery-limit": 2, "max-length": 3},
        DYING | {"dead-letter-strategy": "at-most-once"},
    ),
}
# Bindings that differ only in a number's width are one binding here, so only headers vary in it.
BOUND_VALUES = (
    (1, 2, True, Field("d", 1.0), "1"),
    ("pdf", b"pdf", "PDF", None),
    (0, False, Field("d", 0.0), "", None),
    ([1], [True], {"a": 1}, {"a": Field("d", 1.0)}),
)
SIZED_VALUES = (Field("b", 1), Field("l", 1), Field("u", 0), Field("f", 1.0))


@attrs.frozen(kw_only=True)
class Setup:
    """What stays the same through a seed."""

    prefetch: int
    shared_prefetch: int
    transacted: bool
    default_type: str
    has_priorities: bool
    """RabbitMQ orders and drops by priority in other ways in limits, commits and quorum queues."""
    values: tuple


def draw_setup(chance):
    has_priorities = chance.random() < 0.15
    return Setup(
        prefetch=chance.choice([0, 1, 3]),
        shared_prefetch=chance.choice([0, 0, 0, 1, 2, 4]),
        transacted=chance.random() < 0.2 and not has_priorities,
        default_type="classic" if has_priorities else chance.choice(TYPES),
        has_priorities=has_priorities,
        values=chance.choice(BOUND_VALUES),
    )


def draw_rules(chance, setup, kind):
    # A transaction that overflows a queue is a listed difference.
    refusing = ("reject-publish", "reject-publish-dlx") if setup.transacted else ()
    return chance.choice([rules for rules in RULES[kind] if rules.get("overflow") not in refusing])


def draw_queue(chance, setup):
    """Its arguments, and whether it is auto-delete."""
    auto_delete = chance.random() < 0.15
    if chance.random() < 0.03:
        return {"x-max-length": -1}, auto_delete
    if setup.has_priorities and chance.random() < 0.6:
        return {"x-max-priority": 3}, auto_delete
    named = None if setup.has_priorities else chance.choice([None, None, *TYPES])
    kind = named or ("classic" if auto_delete else setup.default_type)
    arguments = {f"x-{key}": value for key, value in draw_rules(chance, setup, kind).items()}
    if kind == "classic" and chance.random() < 0.15:
        arguments["x-single-active-consumer"] = True
    return arguments | ({"x-queue-type": named} if named else {}), auto_delete


def draw_policy(chance, setup):
    """Each has a priority of its own, since RabbitMQ leaves a tie to chance."""
    priority, definition = chance.randrange(4), draw_rules(chance, setup, chance.choice(TYPES))
    apply_to = chance.choice(["all", "queues", "classic_queues", "quorum_queues"])
    if definition.get("overflow") == "reject-publish-dlx":
        apply_to = "classic_queues"
    if chance.random() < 0.1:
        definition, apply_to = {"delivery-limit": 5, "message-ttl": 0}, "classic_queues"
    policy = {"pattern": chance.choice(["^q", "^q[01]", "^q2"]), "apply-to": apply_to}
    return f"p{priority}", policy | {"priority": priority, "definition": definition or DYING}


def operation(chance, side, number, usual, quorum):
    setup = side.setup
    queue, exchange = chance.choice(QUEUES), chance.choice(EXCHANGES)
    sent = setup.values + SIZED_VALUES[: chance.choice([0, 4])]
    headers = {name: chance.choice(sent) for name in "hi" if chance.random() < 0.6}
    first, second = chance.choice(setup.values), setup.values[0]
    binding = {
        "routing_key": chance.choice(PATTERNS),
        "arguments": chance.choice([{}, {"h": first}, {"x-match": "any", "h": first, "i": second}]),
    }
    message = {
        "body": b"%0*d" % (BODY_BYTES, number),
        "exchange": chance.choice(["", exchange]),
        "key": chance.choice(KEYS + QUEUES),
        "mandatory": chance.random() < 0.3,
        "headers": chance.choice([None, headers, headers, headers | {"CC": [queue]}]),
        "priority": chance.choice([None, 1, 2, 9]) if setup.has_priorities else None,
        "delivery_mode": chance.randint(1, 2),
    }
    unusual = chance.random() < 0.1
    arguments, auto_delete = usual[queue]
    if unusual and queue in side.queues:
        # Arguments that RabbitMQ's type lacks are compared here, and ignored there.
        other, auto_delete = usual[chance.choice(QUEUES)]
        lacked = ("x-delivery-limit", "x-dead-letter-strategy")
        arguments = {key: value for key, value in other.items() if key not in lacked}
    kind = usual[chance.choice(EXCHANGES) if unusual else exchange]
    alternate = {"alternate-exchange": "x1"} if exchange == "x0" else {}
    flags = {"durable": True, "auto_delete": auto_delete}
    links = {"destination": exchange, "source": chance.choice(EXCHANGES), **binding}
    settlement = chance.choice(
        [
            (Basic.Ack, {}),
            *[(k, {"requeue": r}) for k in (Basic.Nack, Basic.Reject) for r in (0, 1)],
        ]
    )
    held = sorted(side.held) or [None]
    conditions = {"if_unused": unusual, "if_empty": chance.random() < 0.5}
    consumed = set(side.consumers.values())
    # It is chance which queue gets the room under a shared limit, and quorum queues take none.
    may_consume = not setup.shared_prefetch or (queue not in quorum and consumed <= {queue})
    choices = [
        (
            3 if queue in side.queues else 30,
            "declare",
            Queue.Declare(queue=queue, arguments=arguments, **flags),
        ),
        (5, "call", Exchange.Declare(exchange=exchange, type=kind, arguments=alternate, **flags)),
        (8, "call", Queue.Bind(queue=queue, exchange=exchange, **binding)),
        (2, "call", Queue.Unbind(queue=queue, exchange=exchange, **binding)),
        (2, "call", Exchange.Bind(**links)),
        (1, "call", Exchange.Unbind(**links)),
        (1, "call", Exchange.Delete(exchange=exchange, if_unused=chance.random() < 0.5)),
        (1, "call", Queue.Delete(queue=queue, **{} if queue in quorum else conditions)),
        (1, "call", Queue.Purge(queue=queue)),
        (0 if setup.has_priorities else 2, "set_policy", *draw_policy(chance, setup)),
        (0.5 * bool(side.policies), "delete_policy", min(side.policies, default="")),
        (40, "publish", message),
        (8, "get", queue),
        (5 * may_consume, "consume", queue),
        (2 * (queue in consumed), "cancel", queue),
        (15 if side.held else 0.5, "settle", chance.choice(held), *settlement),
        (12 if setup.transacted else 0.2, "commit"),
        (2 if setup.transacted else 0, "roll_back"),
        (1, "reopen"),
        (2, "take_all", "dead"),
    ]
    if side.has_sends:
        # A transaction's messages are routed at the commit here, and when sent in RabbitMQ.
        choices = [choice for choice in choices if choice[1] not in ("declare", "call", "cancel")]
    # RabbitMQ's consumers can see a commit's sends before its settlements.
    if side.has_sends and side.settling:
        choices = [choice for choice in choices if choice[1] != "consume"]
    elif consumed and (side.has_sends or side.settling):
        mixing = "settle" if side.has_sends else "publish"
        choices = [choice for choice in choices if choice[1] != mixing]
    return chance.choices(choices, [weight for weight, *_ in choices])[0][1:]


class Comparison:
    def __init__(self, router, ours, theirs):
        self.router, self.ours, self.theirs = router, ours, theirs

    def answers(self, *step):
        print(step)
        assert self.ours.perform(*step) == self.theirs.perform(*step)

    def step(self, *step):
        channels_opened = self.ours.channels_opened
        self.answers(*step)
        if step[0] in ("set_policy", "delete_policy"):
            self._discard_surplus()
        self._await_same_state()
        if self.ours.channels_opened > channels_opened:
            self._take_returned()

    def _discard_surplus(self):
        """RabbitMQ cuts a classic queue down to a new limit, even with reject-publish."""
        for name, queue in self.queues().items():
            if capacity(queue) < queue.ready:
                self.answers("discard", name)
                self.answers("discard", "dead")

    def _take_returned(self):
        """A closed channel's messages return to a quorum queue in another order than here."""
        for name, queue in self.quorum_queues().items():
            if queue.ready == capacity(queue):
                # That order has decided which were dropped.
                self.step("call", Queue.Purge(queue=name))
                self.step("call", Queue.Purge(queue="dead"))
            elif has_returned(queue):
                self.step("take_all", name)

    def _await_same_state(self):
        quorum = self.quorum_queues()
        deadline = time.monotonic() + 20
        while (ours := self.ours.state(quorum)) != (theirs := self.theirs.state(quorum)):
            if time.monotonic() > deadline:
                for key in ours | theirs:
                    assert ours.get(key) == theirs.get(key), key

    def queues(self):
        """Ours, which tell when a step would come upon a listed difference."""
        return self.router.call(lambda kernel: dict(kernel.get(QueuesSwiftlet).host("/").queues))

    def quorum_queues(self):
        return {name: queue for name, queue in self.queues().items() if is_quorum(queue)}


def capacity(queue):
    limits = (queue.rules.max_length, queue.rules.max_bytes // BODY_BYTES)
    return min((limit for limit in limits if limit >= 0), default=math.inf)


def is_nearly_full(queue):
    """RabbitMQ's quorum queue refuses late, and then until it is a fifth below the limit."""
    refuses = queue.rules.overflow != "drop-head"
    return refuses and capacity(queue) * 0.8 < queue.ready + queue.unsettled


def returns_elsewhere(step, side, queues):
    """Whether the step requeues a message that RabbitMQ may drop, or deliver out of its place."""
    if step[0] != "settle" or not step[1] or not step[3].get("requeue"):
        return False
    if (queue := queues.get(step[1][0])) is None:
        return False
    if is_quorum(queue) and (side.setup.transacted or has_returned(queue)):
        return True
    if side.setup.shared_prefetch:
        # The room under a shared limit may be filled before the message is back.
        return side.setup.transacted or queue.ready > 0
    is_bounded = capacity(queue) < math.inf
    return is_bounded and queue.ready > 0 and queue.name in side.consumers.values()


def is_quorum(queue):
    return queue.rules.type.name == "quorum"


def has_returned(queue):
    levels = queue._ready.levels
    firsts = [[level.first()] if level.first() else level.read_tail(0, 1) for level in levels]
    return any(message.deliveries for some in firsts for message in some)


@pytest.fixture
def router(seed):
    """With every other seed, no message stays in memory."""
    queues = {"memory_bytes": 0} if seed % 2 else {}
    with parleymq.Router({"web": {"port": 0}, "queues": queues}) as running:
        yield running


@pytest.mark.usefixtures("tables_with_fields")
@pytest.mark.parametrize("seed", SEEDS)
def test_both_brokers_answer_and_deliver_alike(router, rabbitmq, seed):
    chance = random.Random(seed)
    setup = draw_setup(chance)
    usual = {name: draw_queue(chance, setup) for name in QUEUES}
    kinds = ["direct", "fanout", "topic", "headers", "headers"]
    usual |= {name: chance.choice(kinds) for name in EXCHANGES}
    print(setup, usual)
    ours = Side(router.port, http_url(router), setup)
    theirs = Side(rabbitmq.port, rabbitmq.http_url, setup)
    both = Comparison(router, ours, theirs)
    try:
        for _ in range(0 if setup.has_priorities else chance.randrange(4)):
            both.answers("set_policy", *draw_policy(chance, setup))
        for number in range(STEPS):
            quorum = both.quorum_queues()
            step = operation(chance, ours, number, usual, quorum)
            full = [name for name, queue in quorum.items() if is_nearly_full(queue)]
            if step[0] == "publish" and full:
                step = ("take_all", full[0]) if quorum[full[0]].ready else ("reopen",)
            if returns_elsewhere(step, ours, both.queues()):
                continue
            both.step(*step)
        both.step("reopen")
        for name in sorted(ours.queues - {"dead"}):
            both.answers("type_and_policy", name)
            both.answers("take_all", name)
            both.answers("refuses_when_overfilled", name)
        if setup.shared_prefetch:
            both.answers("share_a_prefetch", 20, setup.shared_prefetch)
    finally:
        ours.end()
        theirs.end()
