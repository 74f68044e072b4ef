import warnings

import pytest
from playwright.sync_api import expect

from parleymq.admin import Admin
from testbed import browser, processes
from testbed.web import Http, http_url

ROOT = {"name": "root", "password": "secret", "tags": ["administrator"]}


def test_the_first_user_names_the_links_that_it_locks_out(network, caplog):
    network.chain(east=0, west=0)
    command = "new /users/root password=secret tags=administrator"
    done = processes.parleymq("admin", "--url", network.routers["east"].url, "-c", command)
    assert done.returncode == 0
    assert b"warning: the link from 'west' is locked out: it logged in as guest" in done.stderr
    assert "the link from 'west' is locked out" in caplog.text
    (link,) = network.routing("east", "links")
    assert link.state == "up" and "will be refused when it next connects" in link.problem


def test_so_does_an_import(network):
    network.chain(east=0, west=0)
    with Admin(network.routers["east"].url) as admin, pytest.warns(match="'west' is locked out"):
        admin.import_definitions({"users": [ROOT]})


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [("PUT", "/api/users/root", ROOT, 201), ("POST", "/api/definitions", {"users": [ROOT]}, 200)],
)
def test_so_does_the_http_api_and_only_once(network, caplog, method, path, body, status):
    network.chain(east=0, west=0)
    url = http_url(network.routers["east"])
    answer = Http(url)(method, path, body)
    assert answer.status == status
    (warning,) = answer.value["warnings"]
    assert warning.startswith("the link from 'west' is locked out: it logged in as guest")
    assert (
        Http(url, "root", "secret").ok("PUT", "/api/users/second", {**ROOT, "name": "second"}) == ""
    )
    assert caplog.text.count("is locked out") == 1


def test_so_does_the_explorer(network):
    network.chain(east=0, west=0)
    url = f"{http_url(network.routers['east'])}/#/users"
    with browser.chromium() as chromium, chromium.new_page() as page:
        browser.log_in(page, url)
        browser.press(page, "New")
        browser.submit(page, "Create", name="root", password="secret", tags=["administrator"])
        expect(page.get_by_role("button", name="Log in")).to_be_visible()
        page.reload()
        browser.log_in(page, url, "root", "secret")
        expect(page.get_by_role("alert")).to_contain_text("The link from west is locked out")


@pytest.mark.parametrize(("router", "user"), [("west", "root"), ("east", "guest")])
def test_a_link_that_can_log_in_again_is_not_named(network, caplog, router, user):
    network.chain(east=0, west=0)
    with Admin(network.routers[router].url) as admin, warnings.catch_warnings(action="error"):
        admin.create(f"/users/{user}", password=user, tags=["administrator"])
    assert "locked out" not in caplog.text
