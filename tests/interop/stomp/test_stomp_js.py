"""stomp.js in Chromium, on a page of another origin."""

from pathlib import Path

import playwright.sync_api
import pytest

import parleymq
from testbed.browser import another_site, chromium
from testbed.websockets import http_port
from tests.support.node import npm_modules

SCRIPT = (Path(__file__).parent / "stomp_page.js").read_text()


def test_a_listed_page_works_in_every_version_and_another_is_refused():
    library = npm_modules("@stomp/stompjs@7.2.0") / "@stomp/stompjs/bundles/stomp.umd.js"
    with (
        another_site() as listed,
        another_site() as unlisted,
        parleymq.Router(websocket_origin=listed) as router,
        parleymq.connect(router.url) as connection,
        chromium() as browser,
    ):
        page, session = browser.new_page(), connection.session()
        replies = session.consumer("replies")

        def run(site, version):
            page.goto(site)
            page.add_script_tag(path=library)
            return page.evaluate(SCRIPT, [f"ws://127.0.0.1:{http_port(router)}/ws", version])

        for version in ("1.0", "1.1", "1.2"):
            session.send("requests", b"\0\xff" + version.encode(), reply_to="replies")
            subprotocol = f"v{version.replace('.', '')}.stomp"
            # stomp.js undoes the escapes of headers only in 1.2, though 1.1 has them too.
            at = r"12\c30" if version == "1.1" else "12:30"
            assert run(listed, version) == [subprotocol, version, at, "GRÜSSE"]
            assert replies.receive(30).body == version.encode()[::-1] + b"\xff\0"
        assert not list(session.browse("requests"))
        with pytest.raises(playwright.sync_api.Error, match="the WebSocket was closed"):
            run(unlisted, "1.2")
