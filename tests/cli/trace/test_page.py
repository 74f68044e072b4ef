"""The page, in headless Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from testbed import amqp10
from testbed.captures import (
    Trace,
    hello_pika,
    hello_proton,
    overheard,
    pcap_of,
    records_of,
    trace_of,
)
from testbed.programs import require
from testbed.proxy import UP


@pytest.fixture(scope="module")
def browser():
    program = require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a trace. An error, or a request for anything else, fails the test."""
    page, errors, requests = browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    expect.set_options(timeout=30_000)

    def show(trace):
        (tmp_path / "page.html").write_text(trace.page, encoding="utf-8")
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield show
    page.close()
    assert not errors
    assert len(requests) == 1


@pytest.fixture
def both(hellos):
    talks = enumerate([hellos[hello_proton], hellos[hello_pika]])
    return Trace(pcap_of(record for n, talk in talks for record in records_of(talk, number=n)))


def row(page, name):
    return page.locator(f"details:has(.name:text-is('{name}'))").first


def test_a_frame_expands_to_fields_and_bytes_and_leads_to_its_settlement(show, both):
    page = show(both)
    expect(page.locator("#findings")).to_have_text("No findings.")
    transfer = row(page, "transfer")
    transfer.locator(".name").click()
    expect(transfer.locator("[data-field=colour] td")).to_have_text("green")
    expect(transfer.locator(".bytes")).to_contain_text("transfer descriptor (0x53)00 53 14")
    transfer.locator("summary").get_by_text("settled by").click()
    expect(page.locator(".target .name")).to_have_text("disposition")
    row(page, "sasl-init").locator(".name").click()
    expect(row(page, "sasl-init").locator(".bytes")).to_contain_text("2a 2a 2a")


def test_connections_search_and_links_narrow_the_frames(show, both):
    page = show(both)
    rows = page.locator("details")
    expect(rows).to_have_count(len(both.frames))
    page.locator("#connections input").first.uncheck()
    expect(rows).to_have_count(sum(frame["connection"] == 2 for frame in both.frames))
    page.click("#show-all")
    page.fill("#search", "GREEN")
    content = ["content-header", "content-body", "basic.ack"]
    story = [*["transfer", "disposition"] * 2, "basic.publish", *content, "basic.deliver", *content]
    expect(page.locator(".name")).to_have_text(story)
    row(page, "content-body").locator("summary").get_by_text("part of basic.publish").click()
    expect(page.locator(".target .name")).to_have_text("basic.publish")
    page.fill("#search", "")
    expect(rows).to_have_count(len(both.frames))
    page.click("[data-view=sequence]")
    expect(page.locator(".arrow")).to_have_count(len(both.frames))
    page.click("[data-view=links]")
    expect(page.locator("svg.credit")).to_have_count(3)
    page.get_by_text("link sender to hello").click()
    expect(page.locator(".name:text-is('attach')")).to_have_count(2)
    expect(page.locator(".name:text-is('disposition')")).to_have_count(1)


def test_a_finding_leads_to_its_frame_on_a_later_page(show):
    error = amqp10.make("error", condition="amqp:internal-error")
    wide = amqp10.framed(b"\0\x80" + (0x17).to_bytes(8) + b"\x45")
    said = amqp10.AMQP + amqp10.framed(b"") * 1100 + wide + amqp10.frame("close", error=error)
    page = show(trace_of([(UP, said)]))
    page.click("#next")
    expect(page.locator("details").first).to_have_id("frame-200")
    page.click("#findings button")
    expect(page.locator("#page")).to_have_value("6")
    expect(page.locator(".target .detail")).to_contain_text("amqp:internal-error")
    page.click("#expand")
    expect(row(page, "end")).to_contain_text("(0x80)00 80 00 00 00 00 00 00 00 17")


def test_captured_text_stays_text(show, router):
    body = "</script><!--<img src=x onerror=alert(1)>"
    page = show(trace_of(overheard(router.port, hello_pika, body=body)))
    page.click("#expand")
    expect(row(page, "content-body").locator("[data-field=body] td").first).to_have_text(body)
    expect(page.locator("img")).to_have_count(0)
