import contextlib
import random
import time
import urllib.parse

import pika
import pytest
import trustme

import parleymq
from parleymq.admin import Admin
from parleymq.stacks.kit.tls import client_context
from parleymq.swiftlets.kernel import reloader
from testbed import amqp10
from testbed.stacks import VERSIONS
from testbed.waiting import eventually
from testbed.web import Http, http_url, message
from tests.support.reloading import Volume, issue

COUNTS = ("published", "delivered", "acknowledged", "redelivered", "dropped", "unroutable")


def scrape(api, path="/metrics"):
    lines = (line.rpartition(" ") for line in api.ok("GET", path).splitlines() if line[0] != "#")
    return {series: float(value) for series, _, value in lines}


def test_the_deepest_queues_have_series_up_to_the_cap():
    odd = 'a"\\\n{b}'
    with parleymq.Router(metrics_queues=1) as router:
        api = Http(http_url(router))
        for name in ("empty", odd):
            api.ok("PUT", f"/api/queues/%2F/{urllib.parse.quote(name)}")
        api.ok("POST", "/api/exchanges/%2F/amq.default/publish", message(odd))
        with parleymq.connect(f"{router.url}?version={VERSIONS[0]}"):
            lines = api.ok("GET", "/metrics").splitlines()
    assert r'parleymq_queue_messages_ready{vhost="/",queue="a\"\\\n{b}"} 1' in lines
    assert f'parleymq_connections{{stack="smqp",version="{VERSIONS[0]}"}} 1' in lines
    assert {"parleymq_queues_omitted 1", 'parleymq_queues{vhost="/"} 2'} <= set(lines)
    assert not any("empty" in line for line in lines)


def test_sums_are_exact_whatever_is_capped_or_deleted():
    chance, expected = random.Random(19), dict.fromkeys(COUNTS, 0)

    def counts():
        found = scrape(api)
        return {name: found[f'parleymq_messages_{name}_total{{vhost="/"}}'] for name in COUNTS}

    with (
        parleymq.Router(metrics_queues=0) as router,
        pika.BlockingConnection(pika.URLParameters(router.amqp_url)) as connection,
    ):
        api, channel = Http(http_url(router)), connection.channel()
        for number in range(20):
            queue, sent, lost = f"q{number}", chance.randint(2, 9), chance.randint(0, 3)
            channel.queue_declare(queue, durable=True, arguments={"x-max-length": 2})
            for key in [queue] * sent + ["nowhere"] * lost:
                channel.basic_publish("", key, b"")
            channel.basic_nack(channel.basic_get(queue)[0].delivery_tag)
            channel.basic_ack(channel.basic_get(queue)[0].delivery_tag)
            for name, count in zip(COUNTS, (sent, 2, 1, 1, sent - 2, lost), strict=True):
                expected[name] += count
            if chance.random() < 0.5:
                channel.queue_delete(queue)
            channel.basic_qos(prefetch_count=1)
            assert counts() == expected


def test_the_oldest_message_is_found_beyond_the_cap_and_stays_on_disk(tmp_path):
    with parleymq.Router(data=tmp_path) as router, parleymq.connect(router.url) as connection:
        began = time.time()
        connection.session().send("old", bytes(2**20))
        sent = time.time()
        eventually(lambda: time.time() > sent + 0.2)
        connection.session().producer("deep").send_many(range(3))
    with parleymq.Router(data=tmp_path, metrics_queues=1, queues_memory_bytes=2**16) as router:
        api = Http(http_url(router))
        scrape(api)
        asked, found = time.time(), scrape(api)
        age = found['parleymq_oldest_message_age_seconds{vhost="/"}']
        assert asked - sent - 0.01 <= age <= time.time() - began + 0.01
        assert not any('queue="old"' in series for series in found)
        assert found['parleymq_memory_used_bytes{use="messages"}'] < 2**20
        with Admin(router.url) as admin:
            for queue in ("old", "deep"):
                admin.run(f"/queues/{queue}", "purge")
        assert scrape(api)['parleymq_oldest_message_age_seconds{vhost="/"}'] == 0


def test_failed_logins_are_counted_in_every_protocol(router_process):
    router = router_process
    api = Http(http_url(router))
    assert scrape(api)["parleymq_logins_failed_total"] == 0
    assert Http(api.url, "guest", "wrong")("GET", "/metrics").status == 401
    wrong = f"guest:wrong@127.0.0.1:{router.port}"
    with pytest.raises(parleymq.AccessRefused):
        parleymq.connect(f"smqp://{wrong}")
    with pytest.raises(parleymq.AccessRefused), Admin(f"smqp://{wrong}") as admin:
        admin.list("/queues")
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        pika.BlockingConnection(pika.URLParameters(f"amqp://{wrong}"))
    assert scrape(api)["parleymq_logins_failed_total"] == 4


def test_each_sync_is_timed(router, session):
    api, count = Http(http_url(router)), "parleymq_store_sync_seconds_count"
    before = scrape(api)[count]
    for number in range(5):
        session.send("orders", number)
    found = scrape(api)
    assert found[count] == found['parleymq_store_sync_seconds_bucket{le="+Inf"}'] >= before + 5
    assert found["parleymq_store_sync_seconds_sum"] > 0


def test_a_certificates_state_is_a_metric_and_a_health_check(tmp_path, monkeypatch):
    def health():
        answer = Http(api.url, None, tls=tls)("GET", "/health/certificates", None, {"Host": "any"})
        return answer.status, answer.value["status"]

    monkeypatch.setattr(reloader, "POLL_MS", 50)
    authority, tls = trustme.CA(), client_context(None, None, None)
    authority.configure_trust(tls)
    volume = Volume(tmp_path / "tls", issue(authority, days=(-80, 10)))
    options = {"net_tls_certificate": volume / "tls.crt", "net_tls_key": volume / "tls.key"}
    expiry = 'parleymq_certificate_expiry_timestamp_seconds{use="listener",kind="certificate"}'
    with parleymq.Router(**options) as router:
        api = Http(http_url(router), tls=tls)
        for files, state, days, expiring, failing in (
            ({}, (503, "expiring"), 10, 1, 0),
            (issue(authority), (200, "ok"), 89, 0, 0),
            ({"tls.crt": b"?"}, (503, "unusable"), 89, 0, 1),
        ):
            volume.update(files)
            eventually(lambda: health() == state)  # noqa: B023
            found = scrape(api)
            assert found[expiry] == pytest.approx(time.time() + days * 86_400, abs=300)
            assert found["parleymq_certificates_expiring"] == expiring
            assert found["parleymq_reloads_failing"] == failing


@contextlib.contextmanager
def with_rabbitmq_names(**options):
    with parleymq.Router(metrics_rabbitmq_names=True, **options) as router:
        yield Http(http_url(router))


def test_rabbitmqs_names_are_served_only_when_asked_for(api):
    assert "rabbitmq_" not in api.ok("GET", "/metrics")
    for path in ("/metrics/per-object", "/metrics/detailed"):
        answer = api("GET", path)
        assert answer.status == 404 and "--metrics-rabbitmq-names" in answer.value["reason"]


@pytest.mark.parametrize("path", ["/metrics/per-object", "/metrics/detailed"])
def test_they_need_the_monitoring_tag(path):
    with with_rabbitmq_names() as api:
        api = api.add_user("root", "administrator")
        assert Http(api.url, None)("GET", path).status == 401
        assert api.add_user("manager", "management", "%2F")("GET", path).status in (401, 403)
        assert api.add_user("watcher", "monitoring")("GET", path).status == 200


def test_they_have_no_cap_and_no_deleted_vhost_lowers_a_total():
    with with_rabbitmq_names(metrics_queues=0) as api:
        api.ok("PUT", "/api/vhosts/shop")
        for vhost in ("%2F", "shop"):
            api.ok("PUT", f"/api/queues/{vhost}/q")
        api.ok("POST", "/api/exchanges/shop/amq.default/publish", message("q"))
        found = scrape(api, "/metrics/per-object")
        depths = [found[f'rabbitmq_queue_messages{{vhost="{v}",queue="q"}}'] for v in ("/", "shop")]
        assert depths == [0, 1]
        found = scrape(api, "/metrics/detailed?family=queue_coarse_metrics&vhost=shop")
        assert found['rabbitmq_detailed_queue_messages_ready{vhost="shop",queue="q"}'] == 1
        assert not any('vhost="/"' in series or "consumers" in series for series in found)
        api.ok("DELETE", "/api/vhosts/shop")
        for _ in range(2):
            found = scrape(api)
            assert found['rabbitmq_global_messages_routed_total{protocol="local"}'] == 1
            assert found["rabbitmq_queue_exchange_messages_published_total"] == 1
            assert found["rabbitmq_queue_messages"] == 0


def test_unroutable_messages_that_are_returned_are_counted_apart():
    with parleymq.Router(metrics_rabbitmq_names=True) as router:
        peer = amqp10.Peer(router.port)
        for address in ("/exchanges/amq.direct/nowhere", "topic:unheard", "topic:unseen"):
            peer.publish(peer.sender(address, name=address), amqp10.message(b""))
        peer.drop()
        with pika.BlockingConnection(pika.URLParameters(router.amqp_url)) as connection:
            channel = connection.channel()
            channel.tx_select()
            channel.basic_publish("", "nowhere", b"", mandatory=True)
            channel.tx_commit()
        found = scrape(Http(http_url(router)))
    name = "rabbitmq_channel_messages_unroutable_%s_total"
    assert (found[name % "returned"], found[name % "dropped"]) == (2, 2)
    name = 'rabbitmq_global_messages_unroutable_%s_total{protocol="amqp10"}'
    assert (found[name % "returned"], found[name % "dropped"]) == (1, 2)


def test_messages_are_counted_by_protocol_and_queue_type():
    with (
        parleymq.Router(metrics_rabbitmq_names=True) as router,
        pika.BlockingConnection(pika.URLParameters(router.amqp_url)) as amqp,
        parleymq.connect(router.url) as native,
    ):
        channel, session, api = amqp.channel(), native.session(), Http(http_url(router))
        channel.confirm_delivery()
        channel.queue_declare("a", durable=True, arguments={"x-queue-type": "quorum"})
        channel.queue_declare("b", durable=True)
        channel.basic_publish("", "a", b"", pika.BasicProperties(headers={"CC": ["b"]}))
        session.send("b", "body")
        assert len(list(session.browse("b"))) == 2
        consumer = session.consumer("a")
        consumer.receive(30).ack()
        by_type = '{protocol="smqp",queue_type="rabbit_quorum_queue"}'
        eventually(lambda: scrape(api)[f"rabbitmq_global_messages_acknowledged_total{by_type}"])
        found = {k: v for k, v in scrape(api).items() if k.startswith("rabbitmq_global_") and v}
        assert {name.removeprefix("rabbitmq_global_"): n for name, n in found.items()} == {
            'messages_received_total{protocol="amqp091"}': 1,
            'messages_routed_total{protocol="amqp091"}': 2,
            'messages_received_total{protocol="smqp"}': 1,
            'messages_routed_total{protocol="smqp"}': 1,
            'consumers{protocol="smqp"}': 1,
            f"messages_delivered_total{by_type}": 1,
            f"messages_delivered_consume_manual_ack_total{by_type}": 1,
            f"messages_acknowledged_total{by_type}": 1,
        }
        consumer.close()
        eventually(lambda: scrape(api)['rabbitmq_global_consumers{protocol="smqp"}'] == 0)
