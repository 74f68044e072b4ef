"""A router with something on every page of the Explorer, and some things wrong."""

import contextlib
import json

import pika

import parleymq
from parleymq.admin import Admin
from testbed import mqtt
from testbed.waiting import eventually
from testbed.web import EVERYTHING

LONG_NAME = "com.example.billing.invoices.reminders." + "europe-west-" * 8
ORDER = {"id": 1234567890123456789, "customer": "Tanaka", "items": [{"sku": "A-7", "count": 2}]}
RULES = {
    "x-max-length": 50_000,
    "x-message-groups": True,
    "x-message-deduplication": True,
    "x-delayed-retry-type": "all",
    "x-delayed-retry-min": 2000,
    "x-delayed-retry-max": 30_000,
}


@contextlib.contextmanager
def busy(router):
    """Yield an admin tool and a channel, whose connection holds messages unacknowledged."""
    with contextlib.ExitStack() as stack:
        admin = stack.enter_context(Admin(router.url))
        connection = pika.BlockingConnection(pika.URLParameters(router.amqp_url))
        channel = stack.enter_context(connection).channel()
        _define(admin)
        _fill(admin, channel)
        session = stack.enter_context(parleymq.connect(router.url)).session()
        session.consumer("topic:prices.#")
        device = stack.enter_context(mqtt.connect(router.port, "thermostat", persistent=True))
        _use_mqtt(device)
        eventually(lambda: admin.list("/mqtt_retained"))
        yield admin, channel


def _define(admin):
    admin.create("/users/guest", password="guest", tags=["administrator"])
    admin.create("/users/ann", password="ann-secret", tags=["monitoring"], max_connections=10)
    for user in ("guest", "ann"):
        with contextlib.suppress(parleymq.PreconditionFailed):
            admin.create(f"/permissions/{user}", **EVERYTHING)
    admin.create("/topic_permissions/ann/amq.topic", write="^prices", read=".*")
    admin.create("/vhosts/shop", max_queues=100, description="The web shop")
    admin.create("/exchanges/events", type="topic")
    admin.create("/exchanges/failed", type="fanout")
    admin.create("/queues/orders", arguments=RULES, jms_defaults=False)
    for name in ("dead", "invoices", LONG_NAME):
        admin.create(f"/queues/{name}")
    admin.create("/streams/audit", max_age="7D")
    admin.create("/bindings", source="events", destination="orders", key="order.#")
    admin.create("/bindings", source="failed", destination="dead")
    definition = {"dead-letter-exchange": "failed", "max-length": 20_000}
    admin.create("/policies/work", pattern="^orders$", definition=definition)
    admin.create("/operator_policies/cap", pattern="^orders$", definition={"message-ttl": 10**8})
    admin.create("/shovels/archive", source_queue="invoises", destination_queue="dead")
    admin.create("/jndi/Orders", kind="destination", target="orders")
    admin.create("/global_parameters/cluster_name", value="example")


def _fill(admin, channel):
    headers = {"region": "EU", "x-group-id": "customer-7"}
    properties = pika.BasicProperties(content_type="application/json", headers=headers)
    for queue in ("orders", "invoices", "audit", LONG_NAME):
        for body in (json.dumps(ORDER).encode(), bytes(range(40)), b"plain text"):
            channel.basic_publish("", queue, body, properties)
    channel.basic_reject(channel.basic_get("orders")[0].delivery_tag, requeue=False)
    channel.basic_consume("invoices", lambda *_: None, consumer_tag="billing")
    admin.run("/streams/audit", "store_offset", consumer="report", offset=-1)


def _use_mqtt(device):
    device.subscribe("home/+/set")
    device.publish("home/kitchen/temperature", b"21.5", retain=True)
