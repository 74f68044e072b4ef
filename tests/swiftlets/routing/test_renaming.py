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


def test_a_router_on_its_own_is_renamed_with_a_warning(tmp_path, caplog):
    for name in ("first", "second"):
        parleymq.Router(data=tmp_path, name=name).start().stop()
    assert "the router 'first' is now named 'second'" in caplog.text
