"""A password is used in every way. It must show nowhere, and no file may be open to others."""

import base64
import contextlib
import os
import socket

import pytest

import parleymq
from parleymq.admin import Admin
from testbed import amqp091, amqp10
from testbed.managing import url_of
from testbed.processes import RouterProcess
from testbed.waiting import eventually
from testbed.web import Http, http_url

SECRET = "tell-no-one"


@pytest.fixture
def careless_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def log_in_every_way(router, password):
    api = Http(http_url(router), "admin", password)
    api("GET", "/api/whoami")
    api("POST", "/explorer/login", {"user": "admin", "password": password})
    with amqp091.Peer(router.port) as peer, contextlib.suppress(amqp091.Refusal):
        peer.greet().log_in(response=f"\0admin\0{password}".encode()).open().close()
    with contextlib.suppress(parleymq.AccessRefused):
        parleymq.connect(url_of(router, "admin", password)).close()


def test_a_password_shows_nowhere(tmp_path, careless_umask):
    env = {"PARLEYMQ_ADMIN_PASSWORD": SECRET, "PARLEYMQ_LOG_LEVEL": "debug"}
    with (
        socket.socket() as closed,
        RouterProcess(tmp_path, env=env) as router,
        Admin(url_of(router, "admin", SECRET), timeout=30) as admin,
    ):
        closed.bind(("127.0.0.1", 0))
        elsewhere = f"far:{SECRET}@127.0.0.1:{closed.getsockname()[1]}"
        admin.create("/traces/all", user="admin")
        log_in_every_way(router, SECRET)
        log_in_every_way(router, f"{SECRET}x")
        amqp10.Peer(router.port, login=("admin", SECRET)).drop()
        admin.run("/traces/all", "stop")
        api = Http(http_url(router), "admin", SECRET)
        api.ok("PUT", "/api/users/other", {"password": SECRET, "tags": ""})
        admin.import_definitions({"users": [{"name": "third", "password": SECRET}]})
        files = [path for path in router.data.rglob("*") if path.is_file()]
        shown = [path.read_bytes() for path in files]

        # The store must keep these two, to log in with them.
        admin.create("/links/far", url=f"smqp://{elsewhere}")
        ends = {"source_queue": "q", "destination_queue": "q"}
        admin.create("/shovels/far", source_url=f"amqp://{elsewhere}", **ends)
        eventually(
            lambda: admin.get("/shovels/far")["problem"] and admin.get("/links/far")["problem"]
        )
        for scheme in ("smqp", "amqp"):
            for url in (
                f"{scheme}://{elsewhere}x",
                f"{scheme}://{elsewhere}?x=1",
                f"x://{elsewhere}",
            ):
                for path, values in (
                    ("/links/b", {"url": url}),
                    ("/shovels/b", {"source_url": url} | ends),
                ):
                    with pytest.raises(parleymq.ParleyError) as refusal:
                        admin.create(path, **values)
                    shown.append(refusal.value)
        for found in admin.describe():
            columns = [each["name"] for each in found["properties"] if not each["secret"]]
            shown.append(admin.list(f"/{found['name']}", columns))
        shown += [api.ok("GET", f"/api/{kind}") for kind in ("definitions", "parameters", "users")]
        admin.backup(backup := tmp_path / "backup.tar")
        written = [backup, router.data, *router.data.rglob("*")]
        assert [path for path in written if path.stat().st_mode & 0o077] == []
    spellings = (SECRET, base64.b64encode(f"admin:{SECRET}".encode()).decode())
    for each in (*shown, router.log()):
        assert not any(spelling in str(each) for spelling in spellings), str(each)[:500]
