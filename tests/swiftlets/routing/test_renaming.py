import pytest

import parleymq
from parleymq.swiftlets.kernel.kernel import StartError


def test_a_router_that_others_know_is_renamed_only_on_purpose(network):
    network.chain(east=0, west=0)
    network.routers["west"].stop()
    data = network.folder / "west"
    with pytest.raises(StartError, match="start with --name west, or rename it with --former-name"):
        parleymq.Router(data=data).start()
    network.start("north", "east", data=data, former_name="west")
    network.linked("east", "north")
    network.start("north", "east", data=data)


def test_so_is_a_router_on_its_own(tmp_path, caplog):
    parleymq.Router(data=tmp_path, name="first").start().stop()
    for options in ({"name": "second"}, {}, {"name": "second", "former_name": "other"}):
        with pytest.raises(StartError, match="start with --name first, or rename it"):
            parleymq.Router(data=tmp_path, **options).start()
    parleymq.Router(data=tmp_path, name="second", former_name="first").start().stop()
    assert "the router 'first' is now named 'second'" in caplog.text
    parleymq.Router(data=tmp_path, name="second").start().stop()
