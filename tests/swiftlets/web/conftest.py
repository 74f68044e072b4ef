import pytest

from testbed.web import Http, http_url


@pytest.fixture
def api(router):
    return Http(http_url(router))


@pytest.fixture
def root(api):
    return api.add_user("root", "administrator")
