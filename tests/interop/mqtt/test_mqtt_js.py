"""MQTT.js in Chromium, on a page of another origin."""

from pathlib import Path

import playwright.sync_api
import pytest

import parleymq
from testbed import mqtt
from testbed.browser import another_site, chromium
from testbed.websockets import http_port
from tests.support.node import npm_modules

SCRIPT = (Path(__file__).parent / "mqtt_page.js").read_text()


def test_every_pair_of_versions_works_on_a_listed_page_and_another_is_refused():
    library = npm_modules("mqtt@5.13.0") / "mqtt/dist/mqtt.min.js"
    with (
        another_site() as listed,
        another_site() as unlisted,
        parleymq.Router(websocket_origin=listed) as router,
        mqtt.connect(router.port) as device,
        chromium() as browser,
    ):
        page = browser.new_page()

        def run(site):
            page.goto(site)
            page.add_script_tag(path=library)
            return page.evaluate(SCRIPT, f"ws://127.0.0.1:{http_port(router)}/ws")

        device.publish("page/device", b"kept", qos=1, retain=True)
        device.subscribe("page/5", qos=0)
        expected = [f"page/{level} {qos} 100000" for level in (3, 4, 5) for qos in range(3)]
        assert run(listed) == [[*expected, "page/device 1 4"]] * 3
        assert device.receive().payload.decode() == "ü" * 50_000
        with pytest.raises(playwright.sync_api.Error, match="connect"):
            run(unlisted)
