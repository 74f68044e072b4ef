"""Logins against a real OpenID provider: a service's, and a person's in a real browser."""

import contextlib
import time
import urllib.parse

import pytest
from playwright.sync_api import expect

import parleymq
from testbed import browser
from testbed.ports import free_ports
from testbed.waiting import eventually
from testbed.web import Http, http_url
from tests.support.actors import Amqp091, Amqp10, Api, Explorer, Login, Native, Tool
from tests.support.openid_provider import SCOPES, openid_provider

SIGN_ON = "Log in with single sign-on"


def router_for(port, **settings):
    oauth = {"issuer": f"http://127.0.0.1:{port}", "audience": "mq", "keys_refresh_ms": 200}
    return parleymq.Router({"oauth": oauth | settings}, admin_password="pw")


def whoami(router, token):
    bearer = {"Authorization": f"Bearer {token}"}
    answer = Http(http_url(router), "")("GET", "/api/whoami", headers=bearer)
    return answer.value["name" if answer.status == 200 else "reason"]


def test_a_service_logs_in_at_every_door_across_a_rotation_of_keys():
    (port,) = free_ports(1)
    with router_for(port) as router, contextlib.ExitStack() as cleanup:
        Native(router, "admin", "/", cleanup).send("q")
        with openid_provider(port, ["first"]) as token:
            old = token()
            eventually(lambda: whoami(router, old) == "shop")
            for door in (Native, Amqp091, Amqp10, Tool, Explorer, Api):
                door(router, Login("x", old), "/", cleanup).send("q")
            assert "another audience" in whoami(router, token("urn:other"))
            reader = Amqp091(router, Login("x", token(scope="mq.read:*/*/*")), "/", cleanup)
            with pytest.raises(Exception, match="403"):
                reader.send("q")
        assert whoami(router, old) == "shop"
        with openid_provider(port, ["second"]) as token:
            eventually(lambda: whoami(router, token()) == "shop")
            assert "not signed with a key" in whoami(router, old)


@pytest.fixture(scope="module")
def chromium():
    with browser.chromium() as running:
        yield running


@pytest.mark.parametrize("client", ["explorer", "confidential"])
def test_a_person_logs_in_to_the_explorer(chromium, client, tmp_path):
    (port,) = free_ports(1)
    settings = {"client_id": client, "login_scopes": ["openid", *SCOPES.split()]}
    settings["login_parameters"] = {"resource": "urn:mq"}
    if client == "confidential":
        (tmp_path / "secret").write_text("s3:c+ret\n")
        (tmp_path / "secret").chmod(0o600)
        settings["client_secret_file"] = str(tmp_path / "secret")
    with router_for(port, **settings) as router, chromium.new_page() as page:
        home, answers = f"{http_url(router)}/", []
        page.goto(f"{home}#/exchanges")
        browser.press(page, SIGN_ON)
        expect(page.get_by_role("alert")).to_contain_text("cannot reach")
        with openid_provider(port, explorer=home, seconds=5):
            browser.press(page, SIGN_ON)
            browser.press(page, "Sign in")
            expect(page.get_by_role("alert")).to_contain_text("access_denied")

            with page.expect_request(lambda request: "code_challenge" in request.url) as sent:
                browser.press(page, SIGN_ON)
            asked = urllib.parse.parse_qs(urllib.parse.urlsplit(sent.value.url).query)
            assert (asked["response_type"], asked["code_challenge_method"]) == (["code"], ["S256"])
            page.get_by_label("Account").fill("ann")
            page.on("request", lambda request: answers.append(request))
            browser.press(page, "Sign in")
            expect(page.locator("header")).to_contain_text("ann")
            expect(page.get_by_role("link", name="amq.topic")).to_be_visible()
            assert page.url == f"{home}#/exchanges"

            if client == "explorer":
                # The session outlasts its first token.
                expired_at = time.time() + 5
                eventually(lambda: time.time() > expired_at)
                page.reload()
                expect(page.locator("header")).to_contain_text("ann")

            browser.press(page, "Log out")
            expect(page.get_by_role("button", name=SIGN_ON)).to_be_visible()
            page.goto(next(each.url for each in answers if "?code=" in each.url))
            expect(page.get_by_role("alert")).to_contain_text("did not begin in this tab")
            redeemed = next(each for each in answers if each.url.endswith("/sign-on"))
            again = Http(home, "")("POST", "/explorer/sign-on", redeemed.post_data_json)
            assert "invalid_grant" in again.value["reason"]
            browser.log_in(page, home, "admin", "pw")
