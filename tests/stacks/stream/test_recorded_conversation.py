"""A released stack never changes. To the recorded frames, the router answers as it always has."""

from unittest import mock

from parleymq.stacks.stream.engine.commands import COMMANDS
from parleymq.swiftlets.stream_protocol.advertising import AdvertisedAddress
from testbed.stream import frames_in
from tests.fuzz import hearers
from tests.fuzz.rig import REGISTRY, Line, in_a_router

RECORDED = hearers.recorded(*REGISTRY.stacks("stream"))


@in_a_router
async def answers_to(rig, frames):
    line, answers = Line(rig), []
    with mock.patch.object(AdvertisedAddress, "of", return_value=("router", 5552)):
        for frame in frames:
            await line.say(frame)
            answers.append(line.take())
    return answers


def test_the_router_says_what_was_recorded():
    """The first answer is left out, since it has the versions of the router and of Python."""
    answers = answers_to([data for is_up, data in RECORDED if is_up])
    recorded = [data for is_up, data in RECORDED if not is_up]
    assert b"".join(answers[1:]).hex() == b"".join(recorded).hex()


def test_the_recording_has_every_command():
    names = {name for name, _ in frames_in(b"".join(data for _, data in RECORDED))}
    assert {command.name for command in COMMANDS} - names == {"peer_properties_response"}
