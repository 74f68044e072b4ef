import pytest

from testbed.ha_group import EtcdServer, Group


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    with EtcdServer(tmp_path_factory.mktemp("etcd")) as server:
        yield server


@pytest.fixture
def new_group(request, tmp_path):
    """Makes groups on etcd, or on the server whose fixture an indirect parameter names."""
    groups, server = [], request.getfixturevalue(getattr(request, "param", "etcd"))

    def make(*arguments, proxied=False):
        groups.append(Group(tmp_path, server, *arguments, proxied=proxied))
        return groups[-1]

    yield make
    for group in groups:
        group.close()
        for member in group.members:
            assert member.process is None or "Traceback" not in member.log(), member.log()
