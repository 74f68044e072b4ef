"""Dialogs, their fields and their outcomes."""

from playwright.sync_api import expect

from testbed.browser import fill_in, press, submit
from testbed.stacks import VERSIONS
from tests.support.explorer import card, confirm, go, refreshed, start_at, visit


def add_key(page, field, key):
    page.get_by_label(f"Key to add to {field}").select_option(key)
    press(page, f"Add to {field}")
    return page.get_by_label(key, exact=True)


def test_a_dialog_stays_until_its_outcome_is_shown(router, admin, page):
    def hold(route):
        if '"move"' in route.request.post_data:
            held.append(route)
        else:
            route.continue_()

    held = []
    admin.create("/queues/q")
    start_at(page, router, "queues", "q")
    page.route("**/explorer/ask", hold)
    press(page, "Move")
    box = fill_in(page, to="missing")
    press(box, "Move")
    expect(box).to_contain_text("Waiting for the router")
    box.get_by_role("button", name="Cancel").click(force=True)
    for _ in range(3):
        page.keyboard.press("Escape")
    expect(box).to_be_visible()
    (request,) = held
    request.continue_()
    expect(box.get_by_role("alert")).to_contain_text("No queue 'missing'")
    press(box, "Cancel")
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.unroute_all(behavior="ignoreErrors")


def test_a_shovels_form_shows_its_url_and_clears_it(router, admin, page):
    admin.create("/queues/in")
    url = f"amqp://guest:guest@127.0.0.1:{router.port}"
    admin.create("/shovels/s", source_queue="in", destination_queue="out", destination_url=url)
    start_at(page, router, "shovels", "s")
    press(page, "Change")
    expect(page.get_by_label("Destination URL")).to_have_value(url.replace("guest@", "(hidden)@"))
    submit(page, "Save", destination_url="", source_queue="ni")
    assert admin.get("/shovels/s")["shown_destination_url"] == ""
    refreshed(page, card(page, "State"), "no queue 'ni'")
    assert "ni" not in {row["name"] for row in admin.list("/queues")}
    press(page, "Change")
    submit(page, "Save", source_queue="in", destination_queue="q@other")
    go(page, "Overview")
    refreshed(page, card(page, "Needs attention"), "no router 'other' is known")


def test_tags_are_chosen_from_a_list_that_explains_them(router, admin, page):
    admin.create("/users/guest", password="guest", tags=["administrator"])
    admin.create("/users/ann", password="secret", tags=["monitor"])
    start_at(page, router, "users", "ann")
    effect = card(page, "In the Explorer and the admin tool")
    expect(effect).to_contain_text("cannot log in")
    press(page, "Change")
    page.get_by_role("checkbox", name="monitor", exact=True).uncheck()
    page.get_by_role("checkbox", name="monitoring Sees every virtual host").check()
    submit(page, "Save")
    assert admin.get("/users/ann")["tags"] == ["monitoring"]
    expect(effect).to_contain_text("every virtual host and connection, whatever its permissions")


def test_a_policy_is_written_in_a_form_and_a_queue_names_it(router, admin, page):
    admin.create("/queues/q", arguments={"x-max-length": 2**60}, jms_defaults=False)
    start_at(page, router, "policies")
    press(page, "New")
    add_key(page, "definition", "max-length").fill(str(2**53 + 1))
    add_key(page, "definition", "overflow").select_option("reject-publish")
    add_key(page, "definition", "dead-letter-exchange")
    submit(page, "Create", name="p", pattern="^q$")
    written = {"max-length": 2**53 + 1, "overflow": "reject-publish", "dead-letter-exchange": ""}
    assert admin.get("/policies/p")["definition"] == written
    visit(page, "queues", "q")
    rule = card(page, "Rules in force").get_by_role("row").filter(has_text="max-length")
    expect(rule).to_contain_text(f"{2**53 + 1}policy pargument: {2**60}")
    rule.get_by_role("link").click()
    expect(card(page, "Queues").locator("tbody a")).to_have_text(["q"])
    press(page, "Change")
    press(page, "Remove overflow")
    add_key(page, "definition", "message-groups").select_option("true")
    submit(page, "Save")
    del written["overflow"]
    assert admin.get("/policies/p")["definition"] == written | {"message-groups": True}


def test_an_unset_rule_differs_from_an_empty_one(router, admin, page):
    def change(empty_key=False, **fields):
        page.reload()
        press(page, "Change")
        page.get_by_label("Use the default exchange").uncheck()
        page.get_by_label("Set dead letter key to empty text").set_checked(empty_key)
        submit(page, "Save", **fields)
        return [admin.get("/queues/q")[name] for name in own]

    own = {
        "dead_letter_exchange": "amq.direct",
        "dead_letter_key": "a",
        "overflow": "reject-publish",
    }
    definition = {"dead-letter-exchange": "amq.fanout", "dead-letter-routing-key": "b"}
    admin.create("/policies/all", pattern="q", definition=definition)
    admin.create("/queues/q", **own)
    start_at(page, router, "queues", "q")
    emptied = {"dead_letter_exchange": "", "dead_letter_key": ""}
    assert change(**emptied) == ["amq.fanout", "b", "reject-publish"]
    assert change(empty_key=True, dead_letter_exchange="amq.default")[:2] == ["", ""]
    assert change(**emptied, overflow="") == ["amq.fanout", "b", "drop-head"]


def test_outcomes_are_plain_sentences(router, admin, session, page):
    admin.create("/users/guest", password="guest", tags=["administrator"])
    admin.create("/users/ann", password="secret")
    admin.create("/permissions/ann", read=".*")
    admin.create("/queues/q")
    start_at(page, router, "versions")
    press(page, f"Retire smqp {VERSIONS[0]} on {admin.name}")
    confirm(page, "Retire", f"smqp {VERSIONS[0]} is no longer served. Nobody was cut off.")
    press(page, f"Reinstate smqp {VERSIONS[0]} on {admin.name}")
    confirm(page, "Reinstate", f"smqp {VERSIONS[0]} is served again.")
    visit(page, "queues", "q")
    press(page, "Take")
    confirm(page, "Take", "No message could be taken.")
    go(page, "Connections")
    page.locator("tbody a").first.click()
    press(page, "Close")
    confirm(page, "Close it", "is closed.")
    expect(page.get_by_text("The connection has ended.")).to_be_visible()
    expect(page.locator(".problem")).to_have_count(0)
    visit(page, "permissions", "ann")
    press(page, "Delete")
    expect(page.get_by_role("dialog")).to_contain_text("Delete the permissions of ann")
    expect(page.get_by_role("dialog")).to_contain_text("The user itself stays.")
    submit(page, "Delete")
    assert admin.get("/users/ann")["vhosts"] == []


def test_definitions_are_downloaded_and_imported(router, admin, page):
    admin.create("/queues/q")
    start_at(page, router, "router")
    press(page, "Export")
    with page.expect_download() as started:
        confirm(page, "Export", "are downloaded")
    admin.delete("/queues/q")
    press(page, "Import")
    page.locator("[name=document]").set_input_files(started.value.path())
    press(page.get_by_role("dialog"), "Import")
    expect(page.get_by_role("button", name="Close")).to_be_visible()
    assert admin.get("/queues/q")["durable"]
