"""Who is logged in, what they are offered, and the ways to reach the page."""

import pytest
import trustme
from playwright.sync_api import expect

import parleymq
from testbed.browser import fill_in, log_in, press, submit
from testbed.haproxy import HaProxy
from testbed.ports import free_ports
from testbed.web import Http, http_url
from tests.support.explorer import buttons, card, go, refreshed, start_at, tile, visit
from tests.support.networks import Network


def log_in_again(page, reason, user="guest", password="guest"):
    cover = page.get_by_role("dialog", name="Log in")
    refreshed(page, cover, reason)
    page.keyboard.press("Escape")
    cover.get_by_label("User").fill(user)
    cover.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")
    expect(cover).to_have_count(0)


def test_typing_outlasts_an_expired_login_and_a_restart(tmp_path, page):
    (port,) = free_ports(1)
    with Network(tmp_path) as network:
        start_at(page, network.start("a", http_port=port, http_session_ms=3000), "queues")
        press(page, "New")
        fill_in(page, name="half typed")
        log_in_again(page, "Your login has expired")
        router = network.start("a", http_port=port)
        log_in_again(page, "The router has restarted")
        submit(page, "Create")
        assert Http(http_url(router)).ok("GET", "/api/queues")[0]["name"] == "half typed"


def test_a_tab_never_acts_as_the_user_of_another(root, page):
    root.add_user("watcher", "monitoring")
    log_in(page, f"{root.url}/#/queues", "root", "root-secret")
    other = page.context.new_page()
    other.goto(root.url)
    press(other, "Log out")
    log_in(other, root.url, "watcher", "watcher-secret")
    log_in_again(page, "Another tab has logged", "root", "root-secret")
    expect(page.locator("header")).to_contain_text("root")
    log_in_again(other, "Another tab has logged in as root", "root", "root-secret")
    expect(other.locator("header")).to_contain_text("root")
    # Two tabs of one user do not end each other's logins.
    press(page, "New")
    submit(page, "Create", name="q")


def test_only_what_a_user_may_do_is_offered(router, root, page):
    for name in ("mine", "readable", "other"):
        root.ok("PUT", f"/api/queues/%2F/{name}")
    root.add_user("watcher", "monitoring")
    root.add_user("tenant", "management")
    rights = {"configure": "^mine$", "write": "^mine$", "read": "^(mine|readable)$"}
    root.ok("PUT", "/api/permissions/%2F/tenant", rights)
    start_at(page, router, "queues", "mine", ("watcher", "watcher-secret"))
    expect(card(page, "Properties")).to_be_visible()
    expect(buttons(page)).to_have_count(0)
    expect(card(page, "Messages")).to_have_count(0)
    go(page, "Router")
    expect(buttons(page)).to_have_text(["Check release"])
    go(page, "Versions")
    expect(page.get_by_text("newest").first).to_be_visible()
    expect(page.locator("main button")).to_have_count(0)
    press(page, "Log out")
    start_at(page, router, "queues", "mine", ("tenant", "tenant-secret"))
    reading = ["Purge", "Move", "Requeue", "Take"]
    expect(buttons(page)).to_have_text(["Publish", "Change", *reading, "Delete"])
    visit(page, "queues", "readable")
    expect(buttons(page)).to_have_text(reading)
    menu = page.get_by_role("navigation", name="Sections").get_by_role("link")
    expect(menu).to_contain_text(["Queues", "Exchanges"])
    expect(menu.filter(has_text="Overview")).to_have_count(0)


def test_routers_that_need_a_login_are_up_and_offer_one(network, page):
    for name in "bc":
        Http(http_url(network.routers[name])).add_user("root", "administrator")
    start_at(page, network.routers["a"], "overview")
    attention = card(page, "Needs attention")
    expect(attention.get_by_text("not checked")).to_have_count(2)
    expect(tile(page, "Routers up")).to_have_text("3 of 3")
    expect(page.get_by_label("Link b to c is up")).to_be_attached()
    press(attention, "Log in to b")
    submit(page, "Log in", user="root", password="root-secret")
    expect(attention.get_by_text("not checked")).to_have_count(1)
    page.get_by_label("Router c:").click()
    press(page, "Log in to c")
    submit(page, "Log in", user="root", password="root-secret")
    go(page, "Access")
    expect(page.get_by_role("link", name="root")).to_be_visible()


@pytest.fixture
def certificate(tmp_path):
    issued = trustme.CA().issue_cert("127.0.0.1")
    issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")
    return tmp_path / "tls.pem"


def works_securely(page, url, *login):
    log_in(page, url, *login)
    go(page, "Queues")
    press(page, "New")
    submit(page, "Create", name="q")
    page.get_by_role("link", name="q", exact=True).click()
    expect(card(page, "State")).to_contain_text("empty")
    assert page.url.startswith("https://")
    assert [cookie["secure"] for cookie in page.context.cookies()] == [True]


def test_over_tls(certificate, page):
    with parleymq.Router(net_tls_certificate=certificate) as router:
        works_securely(page, http_url(router))


def test_under_a_path_of_a_reverse_proxy_that_ends_tls(root, certificate, tmp_path, page):
    rules = [
        "mode http",
        "option forwardfor",
        "http-request deny unless { path_beg /mq/ }",
        r"http-request replace-path /mq(.*) \1",
    ]
    servers = {"web": (int(root.url.rpartition(":")[2]), "")}
    with HaProxy(tmp_path, servers, rules=rules, certificate=certificate) as proxy:
        works_securely(page, f"https://127.0.0.1:{proxy.ports['web']}/mq/", "root", "root-secret")
