"""These helpers drive the Explorer, and other pages, in headless browsers."""

import contextlib
import http.server
import threading

from playwright.sync_api import expect, sync_playwright
from selenium import webdriver

from testbed import programs

# No name resolves, so neither the page nor the browser can reach another host.
_LOOPBACK_ONLY = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
_FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.disabledForTesting": True,
    "app.normandy.enabled": False,
    "extensions.update.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
}


@contextlib.contextmanager
def chromium():
    path = programs.require("chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_LOOPBACK_ONLY)


@contextlib.contextmanager
def firefox():
    """Playwright needs a Firefox of its own making, so Selenium drives the ordinary one."""
    options = webdriver.FirefoxOptions()
    options.binary_location = programs.require("firefox-esr")
    options.add_argument("-headless")
    for name, value in _FIREFOX_PREFERENCES.items():
        options.set_preference(name, value)
    # With both paths given, Selenium downloads nothing and reports nothing.
    service = webdriver.FirefoxService(programs.require("geckodriver"))
    with webdriver.Firefox(options, service) as browser:
        browser.implicitly_wait(30)
        yield browser


class _EmptyPage(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def another_site():
    """Serve an empty page on loopback, and yield its origin."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _EmptyPage) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def log_in(page, url, user="guest", password="guest"):
    page.goto(url)
    page.get_by_label("User").fill(user)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Log out")).to_be_visible()


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def fill_in(page, **fields):
    """Fill in the open dialog, and return it. A list names the boxes to check."""
    box = page.get_by_role("dialog").last
    for name, value in fields.items():
        field = box.locator(f"[name={name}]")
        if isinstance(value, list):
            for choice in value:
                field.locator(f"[value={choice}]").check()
        elif field.evaluate("element => element.tagName") == "SELECT":
            field.select_option(value)
        else:
            field.fill(value)
    return box


def submit(page, verb, **fields):
    """Fill in the open dialog, and wait until it has closed."""
    box = fill_in(page, **fields)
    element = box.element_handle()
    press(box, verb)
    element.wait_for_element_state("hidden")
