"""The same traffic goes to a router and to RabbitMQ, and their metrics are compared."""

import collections
import re

import pika
import pytest

import parleymq
from testbed.ports import free_ports
from testbed.rabbitmq import RabbitMQ
from testbed.waiting import eventually
from testbed.web import Http, http_url

pytestmark = pytest.mark.timeout(300)

GROUPS = (
    *("queue_coarse_metrics", "queue_consumer_count", "queue_metrics", "queue_delivery_metrics"),
    *("queue_exchange_metrics", "channel_queue_exchange_metrics", "channel_exchange_metrics"),
    *("exchange_metrics", "node_coarse_metrics", "node_metrics", "node_persister_metrics"),
    *("auth_attempt_metrics", "connection_churn_metrics"),
)
PATHS = ("/metrics", "/metrics/per-object", *(f"/metrics/detailed?family={g}" for g in GROUPS))
NOT_COUNTED_BY = {"channel", "exchange", "exchange_vhost"}
SUMMED_BY = ("queue", "protocol", "queue_type", "dead_letter_strategy")
OF_ERLANG = {"erlang_version", "prometheus_client_version", "prometheus_plugin_version"}
OF_THE_MACHINE = re.compile(r"process_|disk_space_available|io_|uptime|memory_limit")


def families(api, path):
    """Return each family's type, its labels, and the sums of its values by SUMMED_BY."""
    found = {}
    for line in api.ok("GET", path).splitlines():
        if match := re.fullmatch(r"# TYPE (rabbitmq_\w+) (\w+)", line):
            found[match[1]] = (match[2], set(), collections.Counter())
        elif (match := re.fullmatch(r"(\w+)({.*})? (\S+)", line)) and match[1] in found:
            labels = dict(re.findall(r'(\w+)="(.*?)"', match[2] or ""))
            found[match[1]][1].update(labels)
            found[match[1]][2][tuple(map(labels.get, SUMMED_BY))] += float(match[3])
    return found


def leave_traffic(connection):
    channel, taken = connection.channel(), []
    channel.confirm_delivery()
    channel.queue_declare("orders", durable=True)
    channel.queue_declare("empty", durable=True, arguments={"x-queue-type": "quorum"})
    for key in ["orders"] * 7 + ["nowhere"] * 2:
        channel.basic_publish("", key, b"hello")
    with pytest.raises(pika.exceptions.UnroutableError):
        channel.basic_publish("", "nowhere", b"", mandatory=True)
    bounded = {"x-dead-letter-exchange": "amq.fanout", "x-max-length": 2}
    channel.queue_declare("short", durable=True, arguments=bounded)
    channel.queue_declare("brief", durable=True, arguments={"x-message-ttl": 0})
    for key in ["short"] * 5 + ["brief"]:
        channel.basic_publish("", key, b"hello")
    channel.basic_get("short", auto_ack=True)
    channel.basic_reject(channel.basic_get("short")[0].delivery_tag, requeue=False)
    channel.basic_qos(prefetch_count=2)
    channel.basic_consume("orders", lambda *delivery: taken.append(delivery))
    for count, settle in ((2, channel.basic_ack), (3, channel.basic_nack), (4, None)):
        eventually(lambda: connection.process_data_events() or len(taken) == count)  # noqa: B023
        if settle:
            settle(taken[count - 2][1].delivery_tag)


@pytest.fixture(scope="module")
def rabbitmq(tmp_path_factory):
    (port,) = free_ports(1)
    config = f"prometheus.tcp.ip = 127.0.0.1\nprometheus.tcp.port = {port}\n"
    config += "collect_statistics_interval = 200"
    with (
        RabbitMQ(tmp_path_factory.mktemp("rabbitmq"), ["prometheus"], config) as server,
        pika.BlockingConnection(pika.URLParameters(f"{server.amqp_url}?heartbeat=0")) as connection,
    ):
        leave_traffic(connection)
        yield Http(f"http://127.0.0.1:{port}", None)


@pytest.fixture(scope="module")
def ours():
    with (
        parleymq.Router(metrics_rabbitmq_names=True) as router,
        pika.BlockingConnection(pika.URLParameters(f"{router.amqp_url}?heartbeat=0")) as connection,
    ):
        leave_traffic(connection)
        yield Http(http_url(router))


def differences(ours, theirs):
    for name, (kind, labels, values) in ours.items():
        if name not in theirs:
            yield f"{name} is not RabbitMQ's"
            continue
        their_kind, their_labels, their_values = theirs[name]
        if kind != their_kind or labels - their_labels:
            yield f"{name} is a {kind} by {labels}, and not a {their_kind} by {their_labels}"
        if lacking := their_labels - labels - NOT_COUNTED_BY - OF_ERLANG:
            yield f"{name} lacks {lacking}"
        if +values != +their_values and not OF_THE_MACHINE.search(name) and "auth" not in name:
            yield f"{name} is {values}, and not {their_values}"


@pytest.mark.parametrize("path", PATHS)
def test_names_types_labels_and_values_are_rabbitmqs(rabbitmq, ours, path):
    found, problems = families(ours, path), []
    assert found.keys() - {"rabbitmq_identity_info", "rabbitmq_build_info"}

    def agree():
        problems[:] = differences(found, families(rabbitmq, path))
        return not problems

    try:
        # RabbitMQ's figures are a moment behind.
        eventually(agree, 20)
    except AssertionError:
        assert problems == []
