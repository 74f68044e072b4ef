"""What the Explorer says when something is wrong."""

import contextlib
import re
import signal
import socket

from playwright.sync_api import expect

import parleymq
from parleymq.admin import Admin
from testbed.browser import fill_in, press
from testbed.ha_group import EtcdServer, Group
from testbed.stacks import VERSIONS
from testbed.waiting import eventually
from testbed.web import http_url
from tests.support.explorer import card, confirm, go, refreshed, start_at, tile
from tests.support.networks import Network


def test_a_consumer_that_never_acknowledges_is_two_clicks_from_the_first_page(
    router, channel, page
):
    start_at(page, router, "overview")
    attention = card(page, "Needs attention")
    expect(attention).to_contain_text("all is well")
    channel.queue_declare("work")
    for _ in range(50):
        channel.basic_publish("", "work", b"x")
    channel.basic_consume("work", lambda *_: None, consumer_tag="hoarder")
    refreshed(page, attention, "queue stuck")
    expect(attention).not_to_contain_text("all is well")
    attention.get_by_role("link", name="work").click()
    said = r"'hoarder' .* holds 50 unacknowledged, the oldest for \d+ s; it has no prefetch limit"
    expect(card(page, "State")).to_contain_text(re.compile(said))
    expect(card(page, "State").locator(".good")).to_have_count(0)
    card(page, "State").get_by_role("link", name="Its connection").click()
    expect(card(page, "Channels").locator("tbody tr")).to_have_count(1)
    expect(card(page, "Consumers").get_by_role("link", name="work", exact=True)).to_be_visible()


def test_taking_is_no_loop_and_drops_are_never_silent(router, admin, channel, page):
    channel.queue_declare("work")
    channel.basic_publish("", "work", b"x")
    start_at(page, router, "queues", "work")
    for _ in range(3):
        press(page, "Take")
        confirm(page, "Take", "Message 1")
    admin.create("/policies/p", pattern="work", definition={"dead-letter-exchange": "nowhere"})
    causes = card(page, "State").locator(".badge")
    refreshed(page, card(page, "Dead letters"), "'nowhere' does not exist")
    expect(causes).to_have_text(["no consumer", "dead letters lost"])
    press(page, "Take")
    fill_in(page, then="reject")
    confirm(page, "Take", "Message 1")
    expect(causes).to_have_text(["dead letters lost", "dropping"])
    go(page, "Overview")
    refreshed(page, card(page, "Needs attention"), "1 message was dropped")


def test_charts_are_full_when_a_page_opens(router, admin, channel, page):
    channel.queue_declare("work")
    for _ in range(30):
        channel.basic_publish("", "work", b"x")
    eventually(lambda: admin.run("/queues/work", "history")[-1]["ready"] == 30)
    channel.queue_purge("work")
    start_at(page, router, "queues", "work")
    expect(card(page, "Depth")).to_contain_text("Ready 0 peak 30")
    go(page, "Overview")
    expect(card(page, "Needs attention")).to_be_visible()
    expect(card(page, "Depth")).to_contain_text("Ready 0 peak 30")
    with page.expect_request(lambda request: '"day":true' in (request.post_data or "")):
        press(page, "Last day")


def test_a_router_that_is_away_is_shown_and_keeps_its_stacks(network, page):
    oldest = f"smqpr {VERSIONS[0]}"
    start_at(page, network.routers["a"], "overview")
    expect(page.get_by_label(f"Router c: Release {VERSIONS[0]}")).to_be_visible()
    expect(page.get_by_label("Link b to c is up")).to_contain_text(oldest)
    network.routers["c"].stop()
    refreshed(page, tile(page, "Routers up"), "2 of 3")
    expect(page.get_by_label("Link b to c is down")).to_be_visible()
    expect(card(page, "Needs attention").get_by_text("router away")).to_have_count(1)
    go(page, "Versions")
    expect(card(page, "c")).to_contain_text("It is away")
    needed = card(page, "b").get_by_role("row").filter(has_text=oldest)
    expect(needed).to_contain_text("old, in userouter c (away)")
    go(page, "Overview")
    network.start("c", "b", release=VERSIONS[0])
    refreshed(page, tile(page, "Routers up"), "3 of 3")
    expect(page.get_by_label("Link b to c is up")).to_be_visible()


def test_a_router_that_hangs_gets_a_banner_until_it_answers(router_process, page):
    start_at(page, router_process, "exchanges")
    expect(page.get_by_role("link", name="amq.topic")).to_be_visible()
    router_process.process.send_signal(signal.SIGSTOP)
    expect(page.get_by_role("alert")).to_contain_text("does not answer. What you see is from")
    expect(page.locator(".page")).to_have_css("filter", "grayscale(1)")
    go(page, "Connections")
    expect(page.locator(".page")).to_have_text("Loading…")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    router_process.process.send_signal(signal.SIGCONT)
    expect(page.get_by_text("Nothing here yet")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_text("")


def test_the_count_of_connections_equals_their_list(network, page):
    router = network.routers["a"]
    start_at(page, router, "overview")
    refreshed(page, card(page, "Needs attention"), "on 3 routers")
    expect(tile(page, "Connections")).to_have_text("0")
    network.session("a")
    with Admin(router.url) as admin, socket.create_server(("127.0.0.1", 0)) as silent:
        admin.create("/queues/q")
        for url in (http_url(router), f"http://127.0.0.1:{silent.getsockname()[1]}"):
            wrong = url.replace("http://", "amqp://guest:guest@")
            admin.create(
                "/shovels/s", source_queue="q", destination_queue="q", destination_url=wrong
            )
            eventually(
                lambda: len(admin.list("/connections")) > 3 or admin.get("/shovels/s")["problem"]
            )
            admin.delete("/shovels/s")
        refreshed(page, tile(page, "Connections"), "1")
        go(page, "Connections")
        expect(page.locator("tbody tr")).to_have_count(1)
        page.get_by_label("Kind").select_option("all")
        expect(page.locator("tbody tr")).to_have_count(admin.get("/router")["connections"])
        expect(page.locator("tbody tr")).to_have_count(3)


def test_the_map_follows_a_group_through_a_failover(tmp_path, page):
    with contextlib.ExitStack() as stack:
        etcd = stack.enter_context(EtcdServer(tmp_path / "etcd"))
        options = ("--name", "core", "--ha-min-copies", 1)
        group = stack.enter_context(Group(tmp_path, etcd, *options)).grow_to(2)
        ids = {row["role"]: row["name"] for row in group.instances()}
        edge = stack.enter_context(Network(tmp_path)).start("edge", group.url)
        start_at(page, edge, "overview")
        node = page.get_by_label("Router core:")
        refreshed(page, node, f"{ids['standby'][:8]} standby")
        expect(node).to_contain_text(f"{ids['active'][:8]} active")
        group.active().kill()
        refreshed(page, node, f"{ids['standby'][:8]} active")
        refreshed(page, node, f"{ids['active'][:8]} down")
        card(page, "Needs attention").get_by_role("link", name=ids["active"]).click()
        expect(card(page, "Properties")).to_contain_text("down")
        go(page, "HA group")
        expect(card(page, "Instances").locator("tbody tr")).to_have_count(2)


def test_the_store_says_first_that_publishers_are_blocked(page):
    with parleymq.Router(store_reserve_bytes=2**60) as router:
        start_at(page, router, "overview")
        card(page, "Needs attention").get_by_role("link", name="Store").click()
        expect(card(page, "State")).to_have_text("StatePublishers are blocked: low on disk space.")
