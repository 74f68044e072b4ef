"""A router with several listeners."""

import re
import socket

import pika
import pytest
import trustme

import parleymq
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from testbed.processes import RouterProcess
from testbed.processes import parleymq as run
from testbed.waiting import eventually
from testbed.web import Http, http_url


def ports_of(router):
    return [port for _, port in router.kernel.get(NetSwiftlet).bound]


def test_there_is_none_by_default(router):
    assert ports_of(router) == [router.port]


@pytest.mark.parametrize(
    ("arguments", "env"), [(["--extra-port", 0] * 2, {}), ([], {"PARLEYMQ_EXTRA_PORT": "0 0"})]
)
def test_each_serves_every_stack_and_ends_the_ready_line(tmp_path, arguments, env):
    with RouterProcess(tmp_path, *arguments, env=env) as router:
        line = r"router1 ready on smqp://\S+:(\d+) http://\S+ smqp://\S+:(\d+) smqp://\S+:(\d+)\n"
        ports = [int(port) for port in re.fullmatch(line, router.ready_line).groups()]
        assert len(set(ports)) == 3
        for port in ports:
            with parleymq.connect(f"smqp://127.0.0.1:{port}") as connection:
                connection.session().send("orders", str(port))
            with pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", port)) as amqp:
                assert amqp.channel().basic_get("orders", auto_ack=True)[2] == b"%d" % port


def test_it_serves_tls_and_is_kept_across_a_restart(tmp_path):
    authority, pem = trustme.CA(), tmp_path / "router.pem"
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    with parleymq.Router(extra_port=[0], net_tls_certificate=pem) as router:
        ports, first = ports_of(router), router.kernel
        url = f"smqps://127.0.0.1:{ports[1]}?ca_file={tmp_path}/ca.pem"
        parleymq.connect(url).close()
        router.call(lambda kernel: kernel.restart())
        eventually(lambda: router.kernel is not first)
        assert ports_of(router) == ports
        parleymq.connect(url).close()


def test_the_http_health_check_knows_it():
    with parleymq.Router(extra_port=[0]) as router:
        path = f"/api/health/checks/port-listener/{ports_of(router)[1]}"
        assert Http(http_url(router))("GET", path).status == 200


def test_one_that_is_taken_or_out_of_range_is_named(tmp_path):
    serve = ("serve", "--data", tmp_path, "--port", 0, "--http-port", 0, "--extra-port")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = run(*serve, taken.getsockname()[1])
    assert b"already in use; choose another with --extra-port" in done.stderr
    assert b"net.extra_ports[0] must be at most 65535" in run(*serve, 65536).stderr
