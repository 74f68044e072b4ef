"""The faults that fuzzing found, each in its plainest form."""

import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.cli.json_lines import from_line
from parleymq.client.outgoing import Outgoing
from parleymq.stacks.kit.urls import Url, UrlError
from parleymq.stacks.mgmt.engine.client import ClientEnd
from parleymq.stacks.model.errors import PreconditionFailed, ProtocolError
from parleymq.stacks.model.formats.amqp10.payload import parse_message
from parleymq.stacks.model.message import AMQP091, AMQP10, NATIVE, NOWHERE
from parleymq.stacks.model.values import pack_value
from parleymq.swiftlets.auth.users import Permission
from parleymq.swiftlets.queues.rules.policies import Policy
from tests.fuzz import seeds
from tests.fuzz.link_targets import linked
from tests.fuzz.rig import REGISTRY, QuietWire, in_a_router
from tests.fuzz.speakers import native_frame, speak_091


@pytest.mark.parametrize("pattern", ["a{99999999999}", "(" * 5000], ids=["count", "depth"])
def test_a_pattern_beyond_the_regex_engine_is_refused(pattern):
    for definition in Permission(read=pattern), Policy(name="p", pattern=pattern, definition={}):
        with pytest.raises(PreconditionFailed, match="is not valid"):
            definition.check()


@pytest.mark.parametrize(
    ("format", "properties"),
    [
        *((format, b"\0\x53\x73\xc1junk") for format in (NATIVE, AMQP091, AMQP10)),
        (NATIVE, pack_value({"properties": {b"not text": 1}})),
        (NATIVE, b"\x81\xaaproperties\x81\xa4deep" + b"\x91" * 200 + b"\x01"),
    ],
)
def test_a_neighbours_unreadable_message_becomes_a_dead_letter(format, properties):
    @in_a_router
    async def play(rig):
        stack = REGISTRY.stacks("smqpr")[-1]
        line = await linked(rig, stack)
        steps = [seeds.ROUTING[1], seeds.forwarded(1, format, properties, b"body")]
        await line.say(*(native_frame(stack, *step) for step in steps))
        assert not line.connection.closed
        reader = await speak_091(rig, ["basic.get", {"queue": "dead-letters"}])
        assert b"its properties cannot be read" in reader.heard
        assert properties + b"body" in reader.heard

    play()


@pytest.mark.parametrize("timestamp", [float("inf"), "noon"])
def test_a_timestamp_that_is_no_time_is_refused(timestamp):
    with pytest.raises(ValueError, match="timestamp"):
        Outgoing(b"", timestamp=timestamp)


def test_a_number_in_a_url_has_few_digits():
    with pytest.raises(UrlError, match="heartbeat"):
        Url.parse(f"smqp://host?heartbeat={'9' * 5000}")


def test_an_import_whose_keys_are_not_text_is_refused(router):
    queue = {"name": "q", "vhost": "/", "durable": True, "arguments": {1: 2}}
    with Admin(router.url) as tool, pytest.raises(PreconditionFailed, match="text"):
        tool.router(tool.name).run("/router", "import", document={"queues": [queue]})


def test_a_part_of_a_reply_that_is_no_list_is_refused():
    tool = ClientEnd(QuietWire(), REGISTRY.stacks("mgmt")[-1], "guest", "guest", "")
    tool.send_sealed = lambda name, **fields: None
    pending = tool.request("list", "/", "/queues", {}, 1000)
    with pytest.raises(ProtocolError, match="list"):
        tool.handle_sealed("part", {"id": pending.id, "value": pack_value(7)})


def test_a_line_with_a_broken_extension_of_our_own_is_refused():
    with pytest.raises(ValueError, match="not a valid value"):
        from_line('{"body": {"$extension": [1, {"$bytes": ""}]}}')


def test_a_header_with_fewer_fields_than_it_counts_is_refused():
    with pytest.raises(ProtocolError, match="fewer fields"):
        parse_message(b"\0\x53\x70\xc0\x03\x02\x56\x01", NOWHERE, 0)


def test_a_number_too_long_to_be_logged_is_refused_before_the_change():
    with parleymq.Router() as router, Admin(router.url) as admin:
        with pytest.raises(PreconditionFailed, match="number too long"):
            admin.create("/queues/long", arguments={"x-long": 10**5000})
        assert not [queue for queue in admin.list("/queues") if queue["name"] == "long"]
