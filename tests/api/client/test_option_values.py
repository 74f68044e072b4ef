"""An option's value means what it says, or is refused."""

import pytest

import parleymq


def test_an_option_is_never_taken_for_its_opposite(router):
    with parleymq.connect(router.url) as connection:
        session = connection.session()
        session.send("orders", 1, persistent=None)
        assert session.consumer("orders").receive(30).persistent
        with pytest.raises(TypeError, match="persistent must be True or False"):
            session.send("orders", 1, persistent="false")
        with pytest.raises(TypeError, match="no_local must be True or False"):
            session.consumer("topic:t", no_local="false")


def test_options_beside_an_outgoing_are_refused(router):
    with parleymq.connect(router.url) as connection, pytest.raises(TypeError, match="give ttl to"):
        connection.session().send("orders", parleymq.Outgoing(1), ttl=5)


def test_an_option_that_the_outgoing_has_too_loses_nothing_and_is_accepted(session):
    session.send("orders", parleymq.Outgoing(1, persistent=False), persistent=False)
    assert not session.consumer("orders").receive(30).persistent
