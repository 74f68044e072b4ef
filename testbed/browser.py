"""These helpers drive the Explorer, and other pages, in headless Chromium."""

import contextlib
import http.server
import threading

from playwright.sync_api import expect, sync_playwright

from testbed import programs

# No name resolves, so neither the page nor the browser can reach another host.
_LOOPBACK_ONLY = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]


@contextlib.contextmanager
def chromium():
    path = programs.require("chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_LOOPBACK_ONLY)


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


def submit(page, verb, **fields):
    """Fill in the open dialog, and wait until it has closed."""
    box = page.get_by_role("dialog").last
    for name, value in fields.items():
        box.locator(f"[name={name}]").fill(value)
    element = box.element_handle()
    press(box, verb)
    element.wait_for_element_state("hidden")
