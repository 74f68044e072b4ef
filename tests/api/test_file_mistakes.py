import pytest

import parleymq
from parleymq.admin.files import private_file
from parleymq.stacks.kit.urls import UrlError


def test_a_missing_tls_file_is_named(router, tmp_path):
    with pytest.raises(UrlError, match=r"absent\.pem"):
        parleymq.connect(f"smqps://127.0.0.1:{router.port}?ca_file={tmp_path}/absent.pem")


def test_an_empty_password_file_is_named(router, tmp_path):
    (tmp_path / "secret").write_text("\n")
    with pytest.raises(UrlError, match="secret holds no password"):
        parleymq.connect(f"{router.url}?password_file={tmp_path}/secret")


@pytest.mark.parametrize("option", ["password_file", "ca_file", "cert_file"])
def test_a_file_name_with_a_null_byte_is_named(router, option):
    with pytest.raises(UrlError, match=r"'a\\x00b'.*null"):
        parleymq.connect(f"smqps://127.0.0.1:{router.port}?{option}=a%00b")


def test_a_plugin_that_is_not_on_the_path_gets_advice():
    with pytest.raises(parleymq.NegotiationError, match="PYTHONPATH"):
        parleymq.Router(plugin="absent_plugin").start()


def test_a_missing_folder_is_named(tmp_path):
    missing = pytest.raises(parleymq.PreconditionFailed, match=r"there is no folder .*absent$")
    with missing, private_file(tmp_path / "absent" / "definitions.json"):
        pass


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("smqp://{}?ca_file=ca.pem", "ca_file is for TLS"),
        ("smqp://{}?cert_file=me.pem", "cert_file is for TLS"),
        ("smqps://{}?key_file=me.pem", "key_file needs a cert_file"),
        ("smqp://{}?version=400&version=500", "gives version twice"),
    ],
)
def test_a_url_option_that_would_have_no_effect_is_refused(router, url, problem):
    with pytest.raises(UrlError, match=problem):
        parleymq.connect(url.format(f"127.0.0.1:{router.port}"))


@pytest.mark.parametrize("ending", ["/shop", "?heartbeat=5"])
def test_a_link_refuses_what_only_a_client_uses(router, ending):
    with pytest.raises(Exception, match="takes no virtual host and no heartbeat"):
        parleymq.Router(name="other", connect=router.url + ending).start().stop()


@pytest.mark.parametrize("rival", ["file", "user"])
def test_a_second_password_for_one_user_is_refused(tmp_path, rival):
    (tmp_path / "secret").write_text("other")
    auth = {"users": [{"name": "admin", "password": "other"}]}
    auth = auth if rival == "user" else {"admin_password_file": str(tmp_path / "secret")}
    with pytest.raises(Exception, match="the auth settings cannot be used: user 'admin'"):
        parleymq.Router({"auth": auth}, admin_password="one").start().stop()
