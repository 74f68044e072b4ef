import pytest
import trustme

from parleymq.negotiation import Pins
from parleymq.stacks.model.errors import NotFound, PreconditionFailed
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.kernel.kernel import StartError
from parleymq.swiftlets.kernel.settings import ConfigError
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from testbed.proxy import Proxy
from testbed.stacks import REGISTRY
from testbed.waiting import eventually

USERS = [
    {"name": "link", "password": "secret", "tags": ["router"]},
    {"name": "app", "password": "secret"},
]


def problem(network, name):
    return eventually(lambda: network.routing(name, "links")[0].problem)


def states(network, name):
    return [link.state for link in network.routing(name, "links")]


@pytest.mark.parametrize(
    ("credentials", "expected"),
    [
        ("", "guest works only from loopback, and only until a first user exists"),
        ("link:wrong@", "wrong user name or password"),
        ("app:secret@", "needs the tag 'router'"),
    ],
)
def test_a_link_needs_a_routers_credentials(network, credentials, expected):
    url = network.start("b", config={"auth": {"users": USERS}}).url
    network.start("a", url.replace("//", f"//{credentials}"))
    assert expected in problem(network, "a")
    assert network.routing("b", "routers") == network.routing("a", "routers") == []


def test_deleting_the_user_ends_its_link_and_no_password_is_shown(network, caplog):
    router = network.start("b", config={"auth": {"users": USERS}})
    network.start("a", router.url.replace("//", "//link:secret@"))
    network.linked("a", "b")
    router.call(lambda kernel: kernel.get(AuthSwiftlet).users.delete("link"))
    eventually(lambda: "wrong user name" in problem(network, "a"))
    assert "secret" not in repr(network.routing("a", "links")) + caplog.text


def test_tls_is_verified_and_a_certificate_can_log_in(network, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    for name, certificate in (
        ("server", authority.issue_cert("127.0.0.1")),
        ("link", authority.issue_cert("link.test", common_name="link")),
    ):
        certificate.private_key_and_cert_chain_pem.write_to_path(tmp_path / f"{name}.pem")
    tls = {"net_tls_certificate": tmp_path / "server.pem", "net_tls_client_ca": ca}
    address = f"127.0.0.1:{network.start('b', config={'auth': {'users': USERS}}, **tls).port}"
    network.start("trusting", f"smqps://link:secret@{address}?ca_file={ca}")
    network.start("certified", f"smqps://{address}?ca_file={ca}&cert_file={tmp_path}/link.pem")
    network.start("wary", f"smqps://link:secret@{address}")
    network.linked("trusting", "certified")
    assert "certificate verify failed" in problem(network, "wary")


def test_two_routers_that_dial_each_other_have_one_link_and_a_spare(network):
    network.chain(a=0, b=0)
    network.routing("a", "add_link", "back", network.routers["b"].url)
    eventually(lambda: states(network, "a") == ["up"])
    eventually(lambda: states(network, "b") == ["standby", "up"])
    eventually(lambda: len(network.routers["a"].kernel.get(NetSwiftlet).connections) == 1)
    network.routing("a", "remove_link", "back")
    eventually(lambda: states(network, "b") == ["up"])
    network.linked("a", "b")


def test_a_duplicate_name_is_refused_clearly(network, tmp_path):
    network.chain(a=0, b=0)
    network.routers["original"] = network.routers.pop("a")
    network.start("a", "b", data=tmp_path / "twin")
    assert "duplicate router name: the network already has a router 'a'" in problem(network, "a")


def test_a_silent_link_is_ended_and_dialled_again(network):
    proxy = network.enter_context(Proxy(network.start("b").port))
    network.start("a", proxy.url, routing_heartbeat_ms=200)
    network.linked("a", "b")
    proxy.stall()
    network.linked("a", "b", False)
    network.linked("b", "a", False)
    proxy.resume()
    network.linked("a", "b")


def test_pins_and_retired_stacks_choose_the_versions(network):
    oldest, routes = REGISTRY.stacks("smqpr")[0], REGISTRY.stacks("route")
    answering, dialling = network.start("b"), network.start("a")
    answering.kernel.get(NetSwiftlet).offers.retired.add(("route", routes[-1].version))
    notice = REGISTRY.stacks("notice")[0]
    dialling.kernel.pins = Pins.from_definitions([f"swiftmq.notice.version={notice.version}"])
    network.routing("a", "add_link", "pinned", f"{answering.url}?version={oldest.version}")
    network.linked("a", "b")
    (link,) = network.routing("a", "links")
    assert (link.stack, link.route_stack) == (oldest.name, routes[-2].name)
    eventually(lambda: network.view("a", "b").notice_stack == notice.name)


def test_added_links_and_static_routes_are_saved(network):
    network.start("b", config={"routing": {"labels": {"site": "oslo"}}})
    network.start("a")
    network.routing("a", "add_link", "to-b", network.routers["b"].url, 7)
    network.routing("a", "add_static_route", "far", "b")
    network.start("a")
    network.linked("a", "b")
    routes = [(r.router, r.via, r.cost, r.active) for r in network.routing("a", "routes")]
    assert routes == [("b", "b", 7, True), ("far", "b", 0, True)]
    assert network.view("a", "b").labels == {"site": "oslo"}
    with pytest.raises(PreconditionFailed, match="already a link"):
        network.routing("a", "add_link", "to-b", network.routers["b"].url)
    network.routing("a", "remove_link", "to-b")
    network.routing("a", "remove_static_route", "far")
    network.start("a")
    assert network.routing("a", "links") == network.routing("a", "routes") == []
    with pytest.raises(NotFound):
        network.routing("a", "remove_link", "to-b")


@pytest.mark.parametrize(
    ("routing", "expected"),
    [
        ({"links": [{"url": "http://127.0.0.1:1"}]}, "must begin with smqp://"),
        ({"links": [{"url": " "}]}, "needs a URL"),
        ({"links": [{"url": "smqp://127.0.0.1:1?version=1"}]}, "pinned to 1"),
        ({"links": [{"url": "smqp://127.0.0.1:1", "cost": 0}]}, "cost is from 1"),
        ({"static_routes": [{"router": "two words"}]}, "another router's name"),
        ({"labels": {"site": "x" * 300}}, "routing.labels"),
        ({"filters": [{"acept": []}]}, "did you mean"),
    ],
)
def test_wrong_settings_stop_the_start(network, routing, expected):
    with pytest.raises((StartError, ConfigError), match=expected):
        network.start("a", config={"routing": routing})
