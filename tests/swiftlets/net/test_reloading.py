"""Certificates and secret files are replaced under running routers."""

import contextlib
import gc
import getpass
import os
import signal
import socket
import ssl
import subprocess
import threading

import pika
import pytest
import trustme

import parleymq
from parleymq.admin import Admin
from parleymq.stacks.kit.tls import client_context
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.kernel import reloader
from parleymq.swiftlets.kernel.kernel import StartError
from parleymq.swiftlets.net.https import session_with
from parleymq.swiftlets.net.tls import certificates, watch_client
from testbed import programs
from testbed.ha_group import EtcdServer, Group
from testbed.ports import free_ports
from testbed.processes import COMMAND, RouterProcess, environment
from testbed.proxy import Proxy
from testbed.waiting import eventually
from testbed.web import Http, http_url
from tests.support.ha_load import contents
from tests.support.reloading import Volume, idle_reloader, issue

AUTHORITY = trustme.CA()


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(reloader, "POLL_MS", 50)


@pytest.fixture
def volume(tmp_path):
    return Volume(tmp_path / "tls", issue(AUTHORITY) | {"ca.crt": AUTHORITY.cert_pem.bytes()})


def tls_options(files):
    return {"net_tls_certificate": files / "tls.crt", "net_tls_key": files / "tls.key"}


def as_arguments(options):
    return [
        word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)
    ]


def serves(port, files):
    return ssl.get_server_certificate(("127.0.0.1", port), timeout=30).encode() == files["tls.crt"]


def http_port(router):
    return int(http_url(router).rpartition(":")[2])


def logs_in(url):
    with contextlib.suppress(parleymq.ParleyError, OSError), parleymq.connect(url, reconnect=False):
        return True
    return False


def test_a_certificate_is_renewed_under_load_and_no_client_notices(tmp_path, volume):
    stop, counts, errors = threading.Event(), {}, []
    context = client_context(volume / "ca.crt", None, None)

    def native():
        with parleymq.connect(url, reconnect=False) as connection:
            session = connection.session()
            producer, consumer = session.producer("native"), session.consumer("native")
            while True:
                producer.send_many(range(100))
                for number in range(100):
                    message = consumer.receive(30)
                    assert (message.body, message.redelivered) == (number, False)
                    message.ack()
                yield

    def amqp():
        options = pika.SSLOptions(context, "127.0.0.1")
        parameters = pika.ConnectionParameters("127.0.0.1", router.port, ssl_options=options)
        with pika.BlockingConnection(parameters) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            channel.queue_declare("amqp", durable=True)
            while True:
                channel.basic_publish("", "amqp", b"body", mandatory=True)
                assert channel.basic_get("amqp", auto_ack=True)[2] == b"body"
                yield

    def newcomers():
        while True:
            parleymq.connect(url, reconnect=False).close()
            Http(http_url(router), tls=context).ok("GET", "/api/whoami")
            yield

    def run(work):
        try:
            with contextlib.closing(work()) as rounds:
                while not stop.is_set():
                    next(rounds)
                    counts[work] += 1
        except Exception as error:
            errors.append(error)

    def wait_for_progress():
        before = dict(counts)
        eventually(lambda: errors or all(counts[work] > before[work] + 1 for work in counts))

    def as_certbot(files):
        (volume / "tls.key").unlink()
        (volume / "tls.key").write_bytes(files["tls.key"])
        eventually(lambda: "KEY_VALUES_MISMATCH" in router.log())
        wait_for_progress()
        (volume / "tls.crt").unlink()
        (volume / "tls.crt").write_bytes(files["tls.crt"])

    with RouterProcess(tmp_path / "router", *as_arguments(tls_options(volume))) as router:
        url = f"smqps://127.0.0.1:{router.port}?ca_file={volume / 'ca.crt'}"
        counts |= dict.fromkeys((native, amqp, newcomers), 0)
        threads = [threading.Thread(target=run, args=[work]) for work in counts]
        for thread in threads:
            thread.start()
        try:
            for renew in (volume.update, as_certbot):
                wait_for_progress()
                renew(files := issue(AUTHORITY))
                eventually(lambda: serves(router.port, files))
                assert serves(http_port(router), files)
            wait_for_progress()
        finally:
            stop.set()
            for thread in threads:
                thread.join()
    assert errors == []


def test_sighup_reloads_at_once_and_ends_no_router(tmp_path, volume):
    with RouterProcess(tmp_path / "plain") as router:
        router.process.send_signal(signal.SIGHUP)
        eventually(lambda: "secret files: there are 0" in router.log())
        assert router.stop() == 0
    with RouterProcess(tmp_path / "secure", *as_arguments(tls_options(volume))) as router:
        router.process.send_signal(signal.SIGHUP)
        eventually(lambda: "reloaded the listeners' TLS in" in router.log())
        assert router.stop() == 0


def encrypted_key(files):
    command = [programs.require("openssl"), "pkey", "-aes128", "-passout", "pass:secret"]
    return {"tls.key": subprocess.check_output(command, input=files["tls.key"])}


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda files: {"tls.crt": b""}, "missing, cut short or not in PEM"),
        (lambda files: {"tls.crt": files["tls.crt"] + files["tls.crt"][:200]}, "cannot use"),
        (lambda files: {"tls.key": issue(AUTHORITY)["tls.key"]}, "KEY_VALUES_MISMATCH"),
        (encrypted_key, "the key has a passphrase"),
        (lambda files: issue(AUTHORITY, days=(-9, -1)), "has expired at"),
        (lambda files: issue(AUTHORITY, days=(1, 9)), "is not valid before"),
    ],
)
def test_a_bad_new_certificate_keeps_the_old_one_loudly(volume, caplog, spoil, problem):
    volume.update(old := issue(AUTHORITY))
    with parleymq.Router(**tls_options(volume)) as router:
        volume.update(spoil(old))
        eventually(lambda: problem in caplog.text)
        assert serves(router.port, old)
        volume.update(new := issue(AUTHORITY))
        eventually(lambda: serves(router.port, new))
    (record,) = [record for record in caplog.records if record.levelname == "ERROR"]
    assert "the old one stays in use" in record.message and "tls.crt" in record.message


def test_a_certificate_from_a_clock_that_is_ahead_is_used_once_it_is_valid(volume):
    with parleymq.Router(**tls_options(volume)) as router:
        volume.update(new := issue(AUTHORITY, days=(1.5 / 86_400, 9)))
        eventually(lambda: serves(router.port, new))


def test_a_withdrawn_client_authority_ends_new_logins_only(volume):
    old, new = trustme.CA(), trustme.CA()
    volume.update({"clients.crt": old.cert_pem.bytes()})
    for name, authority in (("old", old), ("new", new)):
        volume.update({name: b"".join(issue(authority, "app.example").values())})
    with parleymq.Router(**tls_options(volume), net_tls_client_ca=volume / "clients.crt") as router:
        url = (
            f"smqps://127.0.0.1:{router.port}?ca_file={volume / 'ca.crt'}&cert_file={volume.folder}"
        )
        assert not logs_in(f"{url}/new")
        with parleymq.connect(f"{url}/old", reconnect=False) as connection:
            volume.update({"clients.crt": new.cert_pem.bytes()})
            eventually(lambda: logs_in(f"{url}/new"))
            assert not logs_in(f"{url}/old")
            connection.session().send("orders", "still connected")


def test_passwords_follow_their_files_and_connections_stay(volume, caplog):
    volume.update({"admin": b"one\n", "app": b"first\n"})
    everything = {"/": dict.fromkeys(("configure", "write", "read"), ".*")}
    user = {"name": "app", "password_file": str(volume / "app"), "permissions": everything}
    with parleymq.Router(
        {"auth": {"users": [user]}}, admin_password_file=volume / "admin"
    ) as router:
        url = f"smqp://%s@127.0.0.1:{router.port}"
        with parleymq.connect(url % "app:first", reconnect=False) as connection:
            volume.update({"admin": b"\xef\xbb\xbftwo\r\n", "app": b"second"})
            eventually(lambda: logs_in(url % "app:second") and logs_in(url % "admin:two"))
            assert not logs_in(url % "app:first") and not logs_in(url % "admin:one")
            volume.update({"app": b"\n"})
            eventually(lambda: "holds no password" in caplog.text)
            assert logs_in(url % "app:second")
            connection.session().send("orders", "still connected")


def test_a_password_file_that_says_the_same_undoes_no_change(volume):
    volume.update({"admin": b"first", "app": b"same", "other": b"one"})
    users = [{"name": name, "password_file": str(volume / name)} for name in ("app", "other")]
    with parleymq.Router(
        {"auth": {"users": users}}, admin_password_file=volume / "admin"
    ) as router:
        url, known = f"smqp://%s@127.0.0.1:{router.port}", router.kernel.get(AuthSwiftlet).users
        app, other = known.named("app"), known.named("other")
        with Admin(url % "admin:first") as admin:
            admin.set("/users/admin", password="changed")
        volume.update({"other": b"two"})
        router.call(lambda kernel: kernel.reloader.reload())
        eventually(lambda: router.call(lambda kernel: known.named("other") is not other))
        assert logs_in(url % "admin:changed") and not logs_in(url % "admin:first")
        # A new verifier would end that user's sessions in the Explorer.
        assert known.named("app") is app


def test_a_keys_passphrase_is_asked_for_once_and_opens_renewed_keys(volume, monkeypatch):
    answers = ["secret", "mistyped"]
    monkeypatch.setattr(getpass, "getpass", lambda prompt: answers.pop())
    volume.update((old := issue(AUTHORITY)) | encrypted_key(old))
    with pytest.raises(StartError, match="passphrase is wrong"):
        parleymq.Router(**tls_options(volume)).start()
    with parleymq.Router(**tls_options(volume)) as router:
        assert serves(router.port, old)
        volume.update((new := issue(AUTHORITY)) | encrypted_key(new))
        eventually(lambda: serves(router.port, new))


def test_a_passphrase_that_nobody_gives_stops_the_start(tmp_path, volume):
    volume.update((files := issue(AUTHORITY)) | encrypted_key(files))
    options = as_arguments({"data": tmp_path / "data", "port": 0, **tls_options(volume)})
    done = subprocess.run(
        [*COMMAND, "serve", "--http-port", "0", *map(str, options)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        start_new_session=True,
        env=environment(),
    )
    assert done.returncode and b"the key has a passphrase" in done.stderr


def test_files_with_a_bom_and_crlf_are_read_like_clean_ones(volume):
    files = issue(AUTHORITY)
    volume.update({n: b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n") for n, pem in files.items()})
    with parleymq.Router(**tls_options(volume)) as router:
        assert serves(router.port, files)
        assert len(certificates(router.kernel.reloader)) == 1


def test_a_password_from_a_pipe_is_read_only_once(caplog):
    reading, writing = os.pipe()
    with open(reading), open(writing, "w") as pipe:
        pipe.write("secret")
        pipe.close()
        with parleymq.Router(admin_password_file=f"/dev/fd/{reading}") as router:
            polled = threading.Event()
            router.call(lambda kernel: kernel.reloader.after_poll.append(polled.set))
            router.call(lambda kernel: kernel.reloader.reload())
            for _ in range(2):
                polled.clear()
                assert polled.wait(30)
            assert logs_in(f"smqp://admin:secret@127.0.0.1:{router.port}")
    assert "cannot reload" not in caplog.text


@pytest.mark.parametrize(("mode", "works"), [(0o440, True), (0o640, True), (0o444, False)])
def test_a_secrets_group_may_read_it(tmp_path, mode, works):
    (tmp_path / "secret").write_text("secret")
    (tmp_path / "secret").chmod(mode)
    with contextlib.nullcontext() if works else pytest.raises(ValueError, match="others can read"):
        assert idle_reloader().secret(str(tmp_path / "secret"), private=True).value == "secret"


def test_a_link_and_a_shovel_reconnect_with_a_new_authority_and_password(volume):
    volume.update({"password": b"one"})
    with (
        parleymq.Router(
            name="far", admin_password_file=volume / "password", **tls_options(volume)
        ) as far,
        Proxy(far.port) as proxy,
    ):
        files = f"ca_file={volume / 'ca.crt'}&password_file={volume / 'password'}"
        address = f"admin@127.0.0.1:{proxy.port}?{files}"
        shovel = {"name": "s", "source_queue": "out", "destination_queue": "shovelled"}
        config = {"shovel": {"shovels": [shovel | {"destination_url": f"amqps://{address}"}]}}
        with (
            parleymq.Router(config, connect=f"smqps://{address}") as near,
            parleymq.connect(near.url) as connection,
            parleymq.connect(f"smqp://admin:one@127.0.0.1:{far.port}") as far_connection,
            Admin(near.url) as admin,
        ):
            session, there = connection.session(), far_connection.session()
            consumers = [there.consumer(name) for name in ("shovelled", "routed")]
            eventually(lambda: admin.list("/links")[0]["state"] == "up")
            for body in ("before", "after"):
                for queue, consumer in zip(("out", "routed@far"), consumers, strict=True):
                    session.send(queue, body)
                    eventually(lambda: consumer.receive(30).body == body)  # noqa: B023
                other, count = trustme.CA(), len(proxy.conversations)
                new = issue(other) | {"ca.crt": other.cert_pem.bytes(), "password": body.encode()}
                volume.update(new)
                eventually(lambda: serves(far.port, new))  # noqa: B023
                assert len(proxy.conversations) == count
                proxy.cut()


def test_a_group_reloads_on_standbys_too_and_fails_over_with_bad_files(tmp_path, volume):
    volume.update({"secret": b"one", "admin": b"first"})
    options = tls_options(volume) | {
        "ha_tls_ca": volume / "ca.crt",
        "ha_secret_file": volume / "secret",
        "admin_password_file": volume / "admin",
    }

    def each_logs(text, count):
        eventually(lambda: all(member.log().count(text) >= count for member in members))

    def passes(member, check):
        return Http(member.http_url, None, tls=context)("GET", f"/health/{check}").status == 200

    with (
        EtcdServer(tmp_path / "etcd") as etcd,
        Group(tmp_path, etcd, *as_arguments(options)) as group,
    ):
        context = client_context(volume / "ca.crt", None, None)
        first = group.add().start()
        eventually(lambda: passes(first, "ready"))
        members = [first, second := group.add().start()]
        eventually(lambda: passes(second, "in-sync"))
        other = trustme.CA()
        other.configure_trust(context)
        new = issue(other) | {
            "ca.crt": other.cert_pem.bytes(),
            "secret": b"two",
            "admin": b"second",
        }
        volume.update(new)
        each_logs("reloaded the", 4)
        assert serves(second.http_port, new)
        # A newcomer has only ever seen the new files.
        members.append(third := group.add().start())
        eventually(lambda: passes(third, "in-sync"))
        volume.update(dict.fromkeys(new, b""))
        each_logs("the old one stays in use", 4)
        with Admin(f"smqp://admin:second@127.0.0.1:{first.port}") as admin:
            admin.run("/ha", "switchover")
        eventually(lambda: passes(second, "ready") or passes(third, "ready"), 60)
        eventually(lambda: not passes(first, "ready") and passes(first, "in-sync"), 60)
        url = group.url.replace("//", "//admin:second@")
        with parleymq.connect(url) as connection:
            connection.session().send("orders", "confirmed")
        assert contents(url, "orders") == ["confirmed"]


def test_an_authority_for_a_group_without_tls_is_refused(volume):
    etcd = f"127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(StartError, match="--ha-tls-ca needs --net-tls-certificate"):
        parleymq.Router(ha_group="g", etcd=etcd, ha_tls_ca=volume / "ca.crt").start()


def test_requests_to_etcd_follow_a_new_authority(volume):
    """The same session serves etcd's client. Here it asks a router's HTTPS port."""
    volume.update({"trusted.crt": trustme.CA().cert_pem.bytes()})
    with parleymq.Router(**tls_options(volume)) as router:
        tls = router.call(lambda kernel: watch_client(kernel.reloader, str(volume / "trusted.crt")))
        with session_with(tls) as session:
            url, old = f"{http_url(router)}/health/live", tls.value
            with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
                session.get(url)
            assert len(old.context.get_ca_certs()) == 1
            volume.update({"trusted.crt": AUTHORITY.cert_pem.bytes()})
            eventually(lambda: tls.value is not old)
            assert session.get(url).ok


def test_a_plain_openssl_authority_is_accepted_with_the_defaults_of_python_3_13(
    tmp_path, monkeypatch
):
    def openssl(words):
        command = [programs.require("openssl"), *words.split()]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    def strict(**options):
        context = make(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    new_key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    openssl(f"req -x509 {new_key} -keyout ca.key -out ca.crt -subj /CN=ca")
    openssl(f"req {new_key} -keyout tls.key -out tls.csr -subj /CN=router")
    (tmp_path / "names").write_text("subjectAltName=IP:127.0.0.1")
    openssl(
        "x509 -req -in tls.csr -CA ca.crt -CAkey ca.key -set_serial 1 -extfile names -out tls.crt"
    )
    make, authority = ssl.create_default_context, str(tmp_path / "ca.crt")
    monkeypatch.setattr(ssl, "create_default_context", strict)
    with parleymq.Router(**tls_options(tmp_path)) as router:
        with (
            socket.create_connection(("127.0.0.1", router.port)) as plain,
            pytest.raises(ssl.SSLCertVerificationError),
        ):
            strict(cafile=authority).wrap_socket(plain, server_hostname="127.0.0.1")
        url = f"smqps://127.0.0.1:{router.port}?ca_file={authority}"
        assert logs_in(url)
        with session_with(watch_client(idle_reloader(), authority)) as session:
            assert session.get(f"{http_url(router)}/health/live").ok
        with parleymq.Router(name="other", connect=url) as other, Admin(other.url) as admin:
            eventually(lambda: admin.list("/links")[0]["state"] == "up")


@pytest.mark.parametrize(
    ("days", "warned"),
    [((-80, 10), "expires at"), ((-9, -1), "has expired at"), ((-60, 30), ""), ((-0.5, 0.5), "")],
)
def test_expiry_is_warned_of_once_in_proportion_to_a_certificates_life(
    volume, caplog, days, warned
):
    volume.update(issue(AUTHORITY, days=days))
    with parleymq.Router(**tls_options(volume)) as router:
        polls = []
        router.call(lambda kernel: kernel.reloader.after_poll.append(lambda: polls.append(1)))
        eventually(lambda: len(polls) > 2)
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert len(warnings) == bool(warned)
    assert all(f"tls.crt {warned}" in each for each in warnings)


def test_the_files_of_a_deleted_link_or_shovel_are_no_longer_watched(router, volume):
    volume.update({"password": b"secret"})
    (port,) = free_ports(1)
    url = f"s://app@127.0.0.1:{port}?ca_file={volume / 'ca.crt'}"
    watched = router.kernel.reloader.all
    with Admin(router.url) as admin, contextlib.ExitStack() as cleanup:
        # A router freezes its survivors, so the collector must not be needed.
        gc.disable()
        cleanup.callback(gc.enable)
        admin.create("/links/west", url=f"smqp{url}&password_file={volume / 'password'}")
        admin.create(
            "/shovels/out", source_queue="a", destination_url=f"amqp{url}", destination_queue="b"
        )
        eventually(
            lambda: all(admin.get(path)["problem"] for path in ("/links/west", "/shovels/out"))
        )
        assert len(watched()) == 2
        admin.delete("/links/west")
        admin.delete("/shovels/out")
        eventually(lambda: not router.call(lambda kernel: len(watched())), 10)


def test_a_shovels_files_in_rabbitmqs_words_are_watched_before_it_runs(volume):
    """A standby runs no shovel, and must have the last good files when it takes over."""
    url = f"amqps://127.0.0.1:1?cacertfile={volume / 'ca.crt'}&verify=verify_peer"
    shovel = {"name": "s", "source_queue": "a", "destination_queue": "b", "paused": True}
    with parleymq.Router({"shovel": {"shovels": [shovel | {"destination_url": url}]}}) as router:
        assert [each.paths for each in router.kernel.reloader.all()] == [(str(volume / "ca.crt"),)]
