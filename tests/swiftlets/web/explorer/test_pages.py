"""Finding one's way, and every page in both browsers."""

import pytest
from playwright.sync_api import expect
from selenium.webdriver.common.by import By

import parleymq
from parleymq.admin import Admin
from testbed.browser import firefox, press, submit
from testbed.waiting import eventually
from testbed.web import http_url
from tests.support.busy_router import LONG_NAME, busy
from tests.support.explorer import buttons, card, fragment, go, start_at, tile, visit
from tests.support.node import npm_modules

MARKUP = "<img src=x onerror=alert(1)>'\"&amp;</td>#?%"
OWN_PAGES = ("overview", "versions", "limits", "sign_on")
PHONE = {"width": 375, "height": 700}
IS_LOADED = """() => document.title != '' && !!document.querySelector(
    '.page :is(table, dl, .cause, .card .empty)')"""


def every_page(admin):
    """Yield each list, and the first entity in it."""
    yield from ((name, None) for name in OWN_PAGES)
    yield from (("queues", name) for name in ("orders", "dead", LONG_NAME))
    yield "exchanges", "events"
    for collection in admin.describe("/"):
        yield collection["name"], None
        rows = [] if collection["single"] else admin.list(f"/{collection['name']}")
        yield from ((collection["name"], row["name"]) for row in rows[:1])


def open_page(page, collection, name):
    page.evaluate("document.title = ''")
    visit(page, collection, name)
    page.wait_for_function(IS_LOADED)


def test_every_page_opens_and_fits_a_phone(router, page):
    page.set_viewport_size(PHONE)
    with busy(router) as (admin, _):
        start_at(page, router, "store")
        for each in every_page(admin):
            open_page(page, *each)
            assert not page.locator(".banner").all_text_contents(), each
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], each


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 375)])
def test_an_accessibility_check_finds_nothing(router, scheme, width, page):
    def check(what):
        found = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
        assert [(each["id"], each["nodes"][0]["html"]) for each in found] == [], what

    axe = npm_modules("axe-core@4.14.1") / "axe-core" / "axe.min.js"
    page.add_init_script(path=axe)
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})
    with busy(router):
        start_at(page, router, "store")
        for each in [*((name, None) for name in (*OWN_PAGES, "queues")), ("exchanges", "events")]:
            open_page(page, *each)
            check(each)
        for collection, name, action in [
            ("queues", "dead", "Browse"),
            ("queues", "orders", "Publish"),
            ("policies", "work", "Change"),
            ("users", "ann", "Change"),
        ]:
            open_page(page, collection, name)
            press(page, action)
            page.locator("article, dialog").first.wait_for()
            check(action)
            page.keyboard.press("Escape")
        press(page, "Log out")
        page.get_by_label("Password").wait_for()
        check("the login")


def test_firefox_opens_every_page_and_publishes(router):
    def click(text, within=""):
        find(f"{within}//button[text()='{text}']").click()

    def find(path):
        return browser.find_element(By.XPATH, path)

    def open_in_firefox(*where):
        browser.execute_script(
            "document.title = ''; location.hash = arguments[0]", fragment(*where)
        )
        eventually(lambda: browser.execute_script(f"return ({IS_LOADED})()"))

    with firefox() as browser, busy(router) as (admin, _):
        browser.get(f"{http_url(router)}/#/store")
        find("//input[@autocomplete='username']").send_keys("guest")
        find("//input[@type='password']").send_keys("guest")
        click("Log in")
        find("//button[text()='Log out']")
        for each in every_page(admin):
            open_in_firefox(*each)
            assert find("//*[@role='alert']").text == "", each
        admin.create("/queues/q")
        open_in_firefox("queues", "q")
        click("Publish")
        find("//textarea").send_keys('{"id":1234567890123456789}')
        click("Publish", "//dialog")
        find("//*[@class='toast']")
        click("Browse")
        assert find("//article//pre").text == '{\n  "id": 1234567890123456789\n}'
        click("Delete", "//article")
        click("Delete", "//dialog")
        eventually(lambda: not admin.view("q"))


def test_a_queue_on_the_oldest_router_with_markup_everywhere(network, page):
    start_at(page, network.routers["a"], "overview")
    page.get_by_label("Router c:").click()
    expect(page.get_by_text("Nothing here yet")).to_be_visible()
    press(page, "New")
    submit(page, "Create", name=MARKUP)
    page.get_by_label("Search names").fill("<IMG src=x onerror=alert(1)>'")
    page.get_by_role("link", name=MARKUP).click()
    press(page, "Publish")
    press(page, "Add to headers")
    page.keyboard.type("<b>\t<img src=y>")
    submit(page, "Publish", body=MARKUP)
    press(page, "Browse")
    expect(page.locator("article pre")).to_have_text(MARKUP)
    press(page, "As each protocol")
    expect(page.locator("dialog pre")).to_have_text([MARKUP] * 3)
    assert page.locator("main img, dialog img, b").count() == 0
    page.keyboard.press("Escape")
    with Admin(network.routers["c"].url) as admin:
        assert [(m["body"], m["deliveries"]) for m in admin.view(MARKUP)] == [(MARKUP, 0)]
        press(page.locator("main .heading").first, "Delete")
        assert admin.list("/queues")
        submit(page, "Delete")
        assert not admin.list("/queues")


def test_a_list_and_the_focus_are_kept(router, api, page):
    names = ["other", *(f"q{n:02}" for n in range(60))]
    api.ok("POST", "/api/definitions", {"queues": [{"name": n, "durable": True} for n in names]})
    start_at(page, router, "queues")
    links, by_name = page.locator("tbody a"), page.get_by_role("button", name="Name")
    by_name.press("Enter")
    expect(links.first).to_have_text("q59")
    expect(by_name).to_be_focused()
    page.keyboard.press("/")
    page.keyboard.type("Q")
    expect(page.locator(".pager")).to_contain_text("of 60")
    press(page, "Next")
    expect(links).to_have_count(10)
    for go_back in (page.go_back, page.get_by_role("link", name="← Queues").click):
        links.first.click()
        page.get_by_role("button", name="Purge").press("Enter")
        with page.expect_response(lambda response: '"why"' in response.request.post_data):
            page.evaluate("dispatchEvent(new Event('changed'))")
        page.keyboard.press("Escape")
        expect(page.get_by_role("button", name="Purge")).to_be_focused()
        go_back()
        expect(links).to_have_text(names[10:0:-1])
        expect(page.get_by_label("Search names")).to_have_value("Q")


def test_names_are_readable_and_distinct_on_a_phone(router, admin, page):
    for name in ("a b", "a  b", "a b ", " a b", "a\u00a0b", "a\u200b b", "x" * 200):
        admin.create(f"/queues/{name}")
    page.set_viewport_size(PHONE)
    start_at(page, router, "queues")
    shown = ["␣a b", "a␣␣b", "a b", "a b␣", r"a\u{a0}b", r"a\u{200b} b", "x" * 200]
    expect(page.locator("tbody a")).to_have_text(shown)
    ready = page.locator("[data-title=Ready]").last.bounding_box()
    assert ready["x"] + ready["width"] <= PHONE["width"]


def test_the_menu_hides_what_the_router_does_not_use(router, admin, page):
    usual = ["Overview", "Queues", "Exchanges", "Connections", "Policies", "Access"]
    start_at(page, router, "overview")
    menu = page.get_by_role("navigation", name="Sections").get_by_role("link")
    expect(menu).to_have_text([*usual, "Versions", "Router"])
    press(page, "Show unused")
    go(page, "Streams")
    press(page, "New")
    submit(page, "Create", name="log")
    visit(page, "queues")
    page.reload()
    expect(menu.filter(has_text="Streams")).to_have_count(1)
    expect(menu.filter(has_text="MQTT")).to_have_count(0)


def test_pages_explain_a_queue_an_exchange_a_session_and_limits(router, page):
    with busy(router):
        start_at(page, router, "exchanges", "events")
        finder = card(page, "Where would a message go?")
        for key, answer in (("price.new", "No queue"), ("order.new", "It would go to orders.")):
            finder.get_by_label("Routing key").fill(key)
            press(finder, "Find its queues")
            expect(finder).to_contain_text(answer)
        finder.get_by_role("link", name="orders").click()
        expect(card(page, "How it delivers").locator("p")).to_contain_text(
            ["2 s longer with each failure, up to 30 s", "only once the one before", "last 10 min"]
        )
        expect(card(page, "Bindings")).to_contain_text("eventsorder.#orders")
        expect(card(page, "Dead letters").get_by_role("link")).to_have_text(["failed", "dead"])
        go(page, "MQTT")
        page.get_by_role("link", name="guest/thermostat").click()
        expect(tile(page, "Subscriptions")).to_have_text("1")
        go(page, "MQTT", "Retained messages")
        page.get_by_role("link", name="home/kitchen/temperature").click()
        press(page, "Browse")
        expect(page.locator("article pre")).to_have_text("21.5")
        go(page, "Access", "Limits")
        expect(card(page, "Virtual hosts")).to_contain_text("0 of 100")
        expect(card(page, "Users")).to_contain_text("ann0 of 10")


def test_the_entities_of_a_plugin_need_no_page_of_their_own(page):
    with parleymq.Router(plugin=["tests.support.notes_plugin"]) as router:
        start_at(page, router, "overview")
        go(page, "Notes")
        press(page, "New")
        submit(page, "Create", name="first", text="before")
        page.get_by_role("link", name="first").click()
        press(page, "Change")
        submit(page, "Save", text="after")
        expect(page.locator("dd")).to_have_text("after")


def test_a_dialog_does_not_stay_over_another_page(router, admin, page):
    for name in ("junk", "orders"):
        admin.create(f"/queues/{name}")
    start_at(page, router, "queues", "junk")
    open_page(page, "queues", "orders")
    press(page, "Purge")
    page.go_back()
    expect(page.locator("h1")).to_have_text("junk")
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_a_missing_vhost_is_no_dead_end(network, page):
    with Admin(network.routers["a"].url) as admin:
        admin.create("/vhosts/shop")
    start_at(page, network.routers["a"], "overview")
    visit(page, "queues", router="b", vhost="shop")
    expect(page.get_by_role("alert")).to_contain_text("No vhost 'shop'")
    page.get_by_label("Virtual host", exact=True).select_option("/")
    expect(page.get_by_text("Nothing here yet")).to_be_visible()
    visit(page, "vhosts", "shop", vhost="shop")
    press(page, "Delete")
    submit(page, "Delete")
    expect(page.get_by_label("Virtual host", exact=True)).to_have_value("/")


def test_no_button_offers_what_the_state_rules_out(network, page):
    start_at(page, network.routers["a"], "overview")
    for where in (("ha", None), ("store", None), ("routers", "b"), ("routes", "b/b")):
        open_page(page, *where)
        assert buttons(page).all_text_contents() == [], where
    open_page(page, "stacks", "stomp/10")
    expect(buttons(page)).to_have_text(["Retire"])


def test_a_phone_shows_the_whole_map_and_every_count(network, page):
    page.set_viewport_size(PHONE)
    start_at(page, network.routers["a"], "overview")
    farthest = page.get_by_label("Router c:").bounding_box()
    assert farthest["x"] + farthest["width"] <= PHONE["width"]
    visit(page, "limits")
    expect(card(page, "Virtual hosts").locator("[data-title=Queues]")).to_be_visible()
