import pytest

import parleymq
from parleymq.swiftlets.kernel.kernel import StartError
from parleymq.swiftlets.net import listener
from testbed.proxy import Proxy
from testbed.stacks import VERSIONS

SHOP = {"configure": "^shop-", "write": "^shop-", "read": "^shop-replies$"}
CONFIG = {
    "queues": {"vhosts": ["other"]},
    "auth": {
        "admin_password": "p@ss:w/rd",
        "users": [{"name": "shop", "password": "zürich", "permissions": {"/": SHOP}}],
    },
}
ADMIN = "admin:p%40ss%3Aw%2Frd"


@pytest.fixture(scope="module")
def guarded():
    with parleymq.Router(CONFIG) as router:
        yield router


def connect(router, login, vhost="", **options):
    return parleymq.connect(f"smqp://{login}@127.0.0.1:{router.port}/{vhost}", **options)


@pytest.mark.parametrize("version", VERSIONS)
def test_only_the_right_password_works_and_it_never_crosses_the_wire(guarded, version):
    with Proxy(guarded.port) as proxy:
        connect(proxy, "shop:zürich", version=version).close()
    assert "zürich".encode() not in proxy.conversations[0].up
    for login in ("shop:zurich", "nobody:zürich"):
        with pytest.raises(parleymq.AccessRefused, match="wrong user name or password"):
            connect(guarded, login, version=version)


def test_a_failed_login_is_logged_without_its_password(guarded, caplog):
    with pytest.raises(parleymq.AccessRefused):
        connect(guarded, "shop:guessed")
    assert any("127.0.0.1:" in line and "user 'shop'" in line for line in caplog.messages)
    assert "guessed" not in caplog.text


def test_guest_ends_with_the_first_user(guarded):
    with pytest.raises(parleymq.AccessRefused, match="only until a first user exists"):
        connect(guarded, "guest:guest")


def test_guest_works_only_from_loopback(router, monkeypatch):
    monkeypatch.setattr(listener, "is_loopback", lambda host: False)
    with pytest.raises(parleymq.AccessRefused, match="guest works only from loopback"):
        connect(router, "guest:guest")


def test_permissions_limit_each_kind_of_use(guarded):
    with connect(guarded, ADMIN) as admin:
        admin.session().producer("payroll").send("private")
    with connect(guarded, "shop:zürich") as connection:
        session = connection.session()
        session.producer("shop-orders").send("one")
        assert session.consumer("shop-replies").receive(0) is None
        for use, destination in [
            (session.consumer, "shop-orders"),
            (session.consumer, "payroll"),
            (session.producer, "payroll"),
            (session.producer, "new"),
            (session.producer, "topic:prices"),
            (session.consumer, "topic:#"),
        ]:
            with pytest.raises(parleymq.AccessRefused, match="refused for user 'shop'"):
                use(destination)


def test_virtual_hosts_are_separate(guarded):
    with pytest.raises(parleymq.AccessRefused, match="vhost 'other'"):
        connect(guarded, "shop:zürich", "other")
    with pytest.raises(parleymq.NotFound, match="no vhost 'missing'"):
        connect(guarded, ADMIN, "missing")
    with connect(guarded, ADMIN) as first, connect(guarded, ADMIN, "other") as second:
        first.session().producer("same-name").send("first")
        second.session().producer("same-name").send("second")
        assert second.session().consumer("same-name").receive(30).body == "second"


def test_the_first_administrator_is_saved_as_a_verifier_and_can_be_reset(tmp_path):
    data, secret = tmp_path / "data", tmp_path / "secret"
    secret.write_bytes(b"\xef\xbb\xbffirst-password\r\n")
    parleymq.Router(data=data, admin_password_file=secret).start().stop()
    assert not any(b"first-password" in file.read_bytes() for file in data.iterdir())
    assert not any(path.stat().st_mode & 0o077 for path in (data, *data.iterdir()))
    with parleymq.Router(data=data) as router:
        connect(router, "admin:first-password").close()
    with parleymq.Router(data=data, admin_password="second") as router:
        connect(router, "admin:second").close()
        with pytest.raises(parleymq.AccessRefused):
            connect(router, "admin:first-password")


def test_an_empty_password_file_does_not_leave_the_router_open(tmp_path):
    (tmp_path / "secret").write_text("\n")
    with pytest.raises(StartError, match="holds no password"):
        parleymq.Router(admin_password_file=tmp_path / "secret").start()
