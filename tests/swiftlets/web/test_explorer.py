import json

import pytest
from playwright.sync_api import expect

import parleymq
from parleymq.admin import Admin
from testbed.browser import chromium, log_in, press, submit
from testbed.stacks import VERSIONS
from testbed.web import TAKE, Http, http_url, message
from tests.support.networks import Network

MARKUP = "<img src=x onerror=alert(1)>'\"&amp;</td>#?%"


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    """A console error or an alert fails the test. Name it last, so that it closes first."""
    with browser.new_context() as context:
        page, problems = context.new_page(), []
        page.on("console", lambda said: said.type == "error" and problems.append(said.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda alert: problems.append(alert.message))
        yield page
    assert not problems


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path) as started:
        started.chain(a=VERSIONS[-1], b=VERSIONS[len(VERSIONS) // 2], c=VERSIONS[0])
        yield started


def go(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name, exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)


def test_the_map_shows_a_link_fall_and_return(network, page):
    log_in(page, http_url(network.routers["a"]))
    expect(page.get_by_label(f"Router c: Release {VERSIONS[0]}")).to_be_visible()
    expect(page.get_by_label("Link b to c is up")).to_contain_text(f"smqpr {VERSIONS[0]}")
    network.routers["c"].stop()
    expect(page.get_by_label("Link b to c is down")).to_be_visible()
    network.start("c", "b", release=VERSIONS[0])
    expect(page.get_by_label("Link b to c is up")).to_be_visible()
    expect(page.get_by_text("3 of 3")).to_be_visible()


def test_a_queue_on_the_oldest_router_with_markup_everywhere(network, page):
    log_in(page, http_url(network.routers["a"]))
    page.get_by_label("Router c:").click()
    expect(page.get_by_text("Nothing here yet")).to_be_visible()
    press(page, "New")
    submit(page, "Create", name=MARKUP)
    page.get_by_role("link", name=MARKUP).click()
    press(page, "Publish")
    submit(page, "Publish", body=MARKUP, headers='{"<b>": "<img src=y>"}')
    press(page, "Browse")
    expect(page.locator("article pre")).to_have_text(MARKUP)
    press(page, "As each protocol")
    expect(page.locator("dialog pre")).to_have_text([MARKUP] * 3)
    assert page.locator("main img, dialog img, b").count() == 0
    page.keyboard.press("Escape")
    with Admin(network.routers["c"].url) as admin:
        assert [(m["body"], m["deliveries"]) for m in admin.view(MARKUP)] == [(MARKUP, 0)]
        press(page, "Delete")
        assert admin.list("/queues")
        submit(page, "Delete")
        assert not admin.list("/queues")


def test_another_router_wants_its_own_login(network, page):
    Http(http_url(network.routers["b"])).add_user("root", "administrator")
    log_in(page, http_url(network.routers["a"]))
    page.get_by_label("login needed").click()
    press(page, "Log in to b")
    submit(page, "Log in", user="root", password="root-secret")
    go(page, "Users")
    expect(page.get_by_role("link", name="root")).to_be_visible()


def test_every_page_opens_and_fits_a_narrow_screen(router, page):
    page.set_viewport_size({"width": 375, "height": 700})
    log_in(page, http_url(router))
    links = page.get_by_role("navigation").get_by_role("link")
    expect(links.filter(has_text="Settings")).to_have_count(1)
    for name in links.all_text_contents():
        go(page, name)
        expect(page.locator("main :is(table, dl, .empty)").first).to_be_visible()
        expect(page.locator(".problem")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, name


def test_search_sort_and_pages_for_a_user_who_may_only_look(root, page):
    queues = [{"name": f"q{n:02}", "durable": True} for n in range(60)]
    root.ok("POST", "/api/definitions", {"queues": queues})
    root.add_user("watcher", "monitoring")
    log_in(page, root.url, "watcher", "watcher-secret")
    go(page, "Queues")
    first = page.locator("tbody a").first
    press(page, "Next")
    expect(first).to_have_text("q50")
    press(page, "Name")
    expect(first).to_have_text("q59")
    page.keyboard.press("/")
    page.keyboard.type("Q07")
    expect(page.locator("tbody a")).to_have_text(["q07"])
    expect(page.get_by_role("button", name="New")).to_have_count(0)
    press(page, "Log out")
    expect(page.get_by_label("Password")).to_be_visible()


def test_dead_letters_go_back(api, page):
    rules = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    api.ok("PUT", "/api/queues/%2F/dead")
    api.ok("PUT", "/api/queues/%2F/work", {"arguments": rules})
    api.ok("POST", "/api/exchanges/%2F/amq.default/publish", message("work"))
    api.ok("POST", "/api/queues/%2F/work/get", TAKE | {"ackmode": "reject_requeue_false"})
    log_in(page, f"{api.url}/#/queues?name=dead")
    press(page, "Requeue")
    submit(page, "Requeue")
    assert [queue["messages"] for queue in api.ok("GET", "/api/queues")] == [0, 1]


def test_the_entities_of_a_plugin_need_no_page_of_their_own(page):
    with parleymq.Router(plugin=["tests.support.notes_plugin"]) as router:
        log_in(page, http_url(router))
        go(page, "Notes")
        press(page, "New")
        submit(page, "Create", name="first", text="before")
        page.get_by_role("link", name="first").click()
        press(page, "Change")
        submit(page, "Save", text="after")
        expect(page.locator("dd")).to_have_text("after")
        page.close()


def open_entity(page, router, collection, name):
    log_in(page, http_url(router))
    page.goto(f"{http_url(router)}/#/{collection}?name={name}")
    expect(page.get_by_text("Properties", exact=True)).to_be_visible()


def test_an_emptied_rule_is_cleared_and_the_policy_applies_again(router, page):
    def change(**fields):
        page.reload()
        expect(page.get_by_text("Properties", exact=True)).to_be_visible()
        press(page, "Change")
        submit(page, "Save", **fields)
        return [admin.get("/queues/orders")[name] for name in own]

    own = {
        "dead_letter_exchange": "amq.direct",
        "dead_letter_key": "a",
        "overflow": "reject-publish",
    }
    definition = {"dead-letter-exchange": "amq.fanout", "dead-letter-routing-key": "b"}
    with Admin(router.url) as admin:
        admin.create("/policies/all", pattern="orders", definition=definition)
        admin.create("/queues/orders", **own)
        open_entity(page, router, "queues", "orders")
        emptied = {"dead_letter_exchange": "", "dead_letter_key": ""}
        assert change(**emptied) == ["amq.fanout", "b", "reject-publish"]
        assert change(dead_letter_exchange="amq.default", dead_letter_key='""')[:2] == ["", ""]
        assert change(**emptied, overflow="") == ["amq.fanout", "b", "drop-head"]


def test_numbers_are_published_and_shown_exactly(router, page):
    headers = '{"id":1234567890123456789,"one":1.0,"in":[-0.0,1e+16,2],"text":"1.0 \\" 2.0"}'
    with Admin(router.url) as admin, parleymq.connect(router.url) as connection:
        admin.create("/queues/orders", max_length=2**53 + 1)
        open_entity(page, router, "queues", "orders")
        expect(page.get_by_text(str(2**53 + 1), exact=True)).to_be_visible()
        press(page, "Publish")
        submit(page, "Publish", body="x", headers=headers)
        assert repr(admin.view("orders")[0]["properties"]) == repr(json.loads(headers))
        connection.session().send("orders", 1.0, message_id=2**63 + 1)
    press(page, "Browse")
    expect(page.locator("article code")).to_have_text(headers)
    expect(page.locator("article pre")).to_have_text(["x", "1.0"])
    expect(page.locator("article").last).to_contain_text(str(2**63 + 1))


def test_changing_a_definition_keeps_its_other_numbers(router, page):
    with Admin(router.url) as admin:
        admin.create("/policies/all", pattern="x", definition={"max-length": 2**53 + 1})
        open_entity(page, router, "policies", "all")
        press(page, "Change")
        shown = page.locator("[name=definition]").input_value()
        submit(page, "Save", definition=shown.replace("}", ',"message-ttl":5}'))
        assert admin.get("/policies/all")["definition"] == {
            "max-length": 2**53 + 1,
            "message-ttl": 5,
        }
