"""Reading messages, and acting on one of them."""

import json

import pytest
from playwright.sync_api import expect

from testbed.browser import fill_in, press, submit
from tests.support.explorer import confirm, refreshed, start_at, tile


@pytest.fixture
def browse(router, channel, page):
    def browse(*bodies):
        channel.queue_declare("q", durable=True)
        for body in bodies:
            channel.basic_publish("", "q", body)
        start_at(page, router, "queues", "q")
        press(page, "Browse")
        expect(page.locator("article")).to_have_count(len(bodies))
        return page.locator("article")

    return browse


def downloaded(page, message):
    with page.expect_download() as started:
        press(message, "Download")
    return started.value.path().read_bytes()


def test_binary_is_hex_and_json_is_indented_and_cut_between_characters(browse, page):
    japanese = json.dumps({"id": 2**63 + 1, "t": "日本語" * 600}, ensure_ascii=False).encode()
    large = bytes(range(256)) * 40
    messages = browse(b"\0\0\0\1", b"\n\x03abc\x10\x07", japanese, large, b"", b"[1,{}]")
    bodies = messages.locator("pre").all_text_contents()
    assert bodies[0].split() == ["0000", "00", "00", "00", "01", "...."]
    assert "0a 03 61 62 63 10 07" in bodies[1]
    assert bodies[2].startswith(f'{{\n  "id": {2**63 + 1},\n  "t": "日本語')
    assert set(bodies[2].rpartition('"')[2]) == set("日本語")
    assert bodies[4] == "[\n  1,\n  {}\n]"
    expect(messages.nth(2)).to_contain_text("JSON, cut to the first 4 KiB")
    expect(messages.nth(4)).to_contain_text("The body is empty")
    assert [downloaded(page, messages.nth(n)) for n in (0, 2, 3)] == [b"\0\0\0\1", japanese, large]


def test_an_action_never_reaches_another_message(browse, admin, channel, page):
    messages = browse(b"first", b"second", b"third", b"fourth")
    channel.basic_get("q", auto_ack=True)
    refreshed(page, page.locator(".note"), "The queue has changed")
    press(messages.nth(1), "As each protocol")
    expect(page.locator("dialog pre")).to_have_text(["second"] * 3)
    page.keyboard.press("Escape")
    press(messages.first, "Delete")
    box = page.get_by_role("dialog")
    press(box, "Delete")
    expect(box).to_contain_text("no longer ready")
    press(box, "Cancel")
    expect(messages.locator("pre")).to_have_text(["second", "third", "fourth"])
    press(messages.nth(1), "Delete")
    submit(page, "Delete")
    assert [row["body"] for row in admin.view("q")] == [b"second", b"fourth"]
    press(page, "Purge")
    confirm(page, "Purge", "Discarded 2 messages.")
    expect(messages).to_have_count(0)


def test_a_dead_letter_shows_its_history_and_goes_back_alone(router, admin, channel, page):
    channel.queue_declare("dead")
    rules = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    channel.queue_declare("work", arguments=rules)
    for body in (b"one", b"two", b"three"):
        channel.basic_publish("", "work", body)
    admin.run("/queues/work", "take", count=3, then="reject")
    start_at(page, router, "queues", "dead")
    press(page, "Browse")
    second = page.locator("article").nth(1)
    expect(second.locator("td")).to_contain_text(["work", "rejected", "1"])
    expect(second.locator("time")).to_have_count(1)
    press(second, "Requeue")
    submit(page, "Requeue")
    assert [row["body"] for row in admin.view("work")] == [b"two"]
    press(page.locator("main .heading").first, "Requeue")
    confirm(page, "Requeue", "Sent 2 messages back.")
    expect(tile(page, "Ready")).to_have_text("0")
    admin.run("/queues/work", "take", then="reject")
    admin.delete("/queues/work")
    press(page.locator("main .heading").first, "Requeue")
    confirm(page, "Requeue", "1 still ready here. Only a dead letter goes back, and only if")


def test_a_binary_body_is_published(browse, admin, page):
    browse()
    press(page, "Publish")
    box = fill_in(page, format="hex", body="00 f")
    press(box, "Publish")
    expect(box).to_contain_text("two digits for each byte")
    submit(page, "Publish", body="00 ff\n10")
    press(page, "Publish")
    file = {"name": "a", "mimeType": "image/png", "buffer": bytes(range(256))}
    fill_in(page, format="file").locator("[name=file]").set_input_files(file)
    submit(page, "Publish")
    assert [row["body"] for row in admin.view("q")] == [b"\0\xff\x10", bytes(range(256))]


def test_numbers_are_published_and_shown_exactly(browse, admin, session, page):
    headers = {"id": "1234567890123456789", "one": "1.0", "in": "[-0.0,1e+16,2]"}
    messages = browse()
    press(page, "Publish")
    for key, value in [*headers.items(), ("text", "1.0")]:
        press(page, "Add to headers")
        page.get_by_label("Key", exact=True).last.fill(key)
        page.get_by_label("Value").last.fill(value)
        page.get_by_label("Kind").last.select_option("json" if key in headers else "text")
    submit(page, "Publish", body="x")
    sent = {key: json.loads(value) for key, value in headers.items()} | {"text": "1.0"}
    assert repr(admin.view("q")[0]["properties"]) == repr(sent)
    session.send("q", 1.0, message_id=2**63 + 1)
    press(page, "Browse")
    expect(messages.locator("dd code")).to_have_text([*headers.values(), '"1.0"'])
    expect(messages.locator("pre")).to_have_text(["x", "1.0"])
    expect(messages.last).to_contain_text(str(2**63 + 1))


def test_a_stream_is_read_from_an_offset(router, admin, channel, page):
    admin.create("/streams/log")
    for number in range(3):
        channel.basic_publish("", "log", bytes([number]) * 5000)
    admin.run("/streams/log", "store_offset", consumer="report", offset=0)
    start_at(page, router, "streams", "log")
    expect(page.get_by_role("row").filter(has_text="log/report")).to_contain_text("away2")
    page.get_by_label("From", exact=True).fill("1")
    press(page, "Browse")
    expect(page.locator("article h3")).to_have_text(["Offset 1", "Offset 2"])
    assert downloaded(page, page.locator("article").last) == b"\2" * 5000


def test_a_double_click_neither_confirms_nor_dismisses(browse, admin, page):
    messages, box = browse(b"first", b"second"), page.get_by_role("dialog")

    def click_again(name):
        """The second half of a double click lands on a button that has only just appeared."""
        box.get_by_role("button", name=name).hover()
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)

    press(messages.first, "Delete")
    click_again("Delete")
    press(box, "Cancel")
    press(page, "Take")
    press(fill_in(page, then="acknowledge"), "Take")
    expect(box.locator("pre")).to_have_text("first")
    page.keyboard.press("Enter")
    click_again("Close")
    expect(box.locator("pre")).to_have_text("first")
    assert [row["body"] for row in admin.view("q")] == [b"second"]
