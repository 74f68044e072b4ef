import warnings

import pytest

from parleymq.admin import Admin
from testbed import processes

ROOT = {"name": "root", "password": "secret", "tags": ["administrator"]}


def test_the_first_user_names_the_links_that_it_locks_out(network, caplog):
    network.chain(east=0, west=0)
    command = "new /users/root password=secret tags=administrator"
    done = processes.parleymq("admin", "--url", network.routers["east"].url, "-c", command)
    assert done.returncode == 0
    assert b"warning: the link from 'west' is locked out: it logged in as guest" in done.stderr
    assert "the link from 'west' is locked out" in caplog.text
    (link,) = network.routing("east", "links")
    assert link.state == "up" and "will be refused when it next connects" in link.problem


def test_so_does_an_import(network):
    network.chain(east=0, west=0)
    with Admin(network.routers["east"].url) as admin, pytest.warns(match="'west' is locked out"):
        admin.import_definitions({"users": [ROOT]})


@pytest.mark.parametrize(("router", "user"), [("west", "root"), ("east", "guest")])
def test_a_link_that_can_log_in_again_is_not_named(network, caplog, router, user):
    network.chain(east=0, west=0)
    with Admin(network.routers[router].url) as admin, warnings.catch_warnings(action="error"):
        admin.create(f"/users/{user}", password=user, tags=["administrator"])
    assert "locked out" not in caplog.text
