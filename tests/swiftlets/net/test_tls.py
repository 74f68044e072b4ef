import asyncio

import pytest
import trustme

import parleymq
import parleymq.aio
from parleymq.swiftlets.kernel.kernel import StartError
from parleymq.swiftlets.net import listener
from testbed.proxy import Proxy


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(folder / "router.pem")
    return folder


@pytest.fixture(scope="module")
def secure(files):
    with parleymq.Router(net_tls_certificate=files / "router.pem") as router:
        yield router


def test_both_clients_work_over_tls_and_nothing_shows_on_the_wire(secure, files):
    body = b"for your eyes only" * 50_000

    async def receive(url):
        async with parleymq.aio.connect(url) as connection:
            consumer = await (await connection.session()).consumer("secrets")
            return (await consumer.receive(30)).body

    with Proxy(secure.port) as proxy:
        url = f"smqps://127.0.0.1:{proxy.port}?ca_file={files}/ca.pem"
        with parleymq.connect(url) as connection:
            connection.session().producer("secrets").send(body)
        assert asyncio.run(receive(url)) == body
    sending, receiving = proxy.conversations
    assert min(len(sending.up), len(receiving.down)) > len(body)
    assert b"your eyes" not in sending.up + receiving.down


@pytest.mark.parametrize("url", ["127.0.0.1:{port}", "localhost:{port}?ca_file={files}/ca.pem"])
def test_an_unknown_authority_or_another_name_is_refused(secure, files, url):
    async def connect(url):
        await parleymq.aio.connect(url)

    url = "smqps://" + url.format(port=secure.port, files=files)
    with pytest.raises(parleymq.ConnectionLost, match="certificate verify failed"):
        parleymq.connect(url)
    with pytest.raises(parleymq.ConnectionLost, match="certificate verify failed"):
        asyncio.run(connect(url))


def test_with_tls_on_plain_connections_must_be_local(secure, monkeypatch, caplog):
    parleymq.connect(secure.url).close()
    monkeypatch.setattr(listener, "is_loopback", lambda host: False)
    with pytest.raises(parleymq.ConnectionLost):
        parleymq.connect(secure.url)
    assert "it does not use TLS" in caplog.text


def test_a_router_without_tls_says_so_in_its_log(router, files, caplog):
    with pytest.raises(parleymq.ConnectionLost):
        parleymq.connect(f"smqps://127.0.0.1:{router.port}?ca_file={files}/ca.pem")
    assert "no net.tls_certificate is set" in caplog.text


def test_unusable_files_are_named(files):
    with pytest.raises(StartError, match=r"cannot use the TLS files .*ca\.pem"):
        parleymq.Router(net_tls_certificate=files / "ca.pem").start()
    with pytest.raises(StartError, match=r"needs net\.tls_certificate too"):
        parleymq.Router(net_tls_key=files / "router.pem").start()
