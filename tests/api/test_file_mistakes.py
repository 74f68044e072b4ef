import pytest

import parleymq
from parleymq.admin.files import private_file
from parleymq.stacks.kit.urls import UrlError


def test_a_missing_tls_file_is_named(router, tmp_path):
    with pytest.raises(UrlError, match=r"absent\.pem"):
        parleymq.connect(f"smqps://127.0.0.1:{router.port}?ca_file={tmp_path}/absent.pem")


def test_a_missing_folder_is_named(tmp_path):
    missing = pytest.raises(parleymq.PreconditionFailed, match=r"there is no folder .*absent$")
    with missing, private_file(tmp_path / "absent" / "definitions.json"):
        pass
