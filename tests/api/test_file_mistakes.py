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
