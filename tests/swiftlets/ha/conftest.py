import pytest

from testbed.ha_group import EtcdServer, Group


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    with EtcdServer(tmp_path_factory.mktemp("etcd")) as server:
        yield server


@pytest.fixture
def new_group(etcd, tmp_path):
    groups = []

    def make(*arguments, proxied=False):
        groups.append(Group(tmp_path, etcd, *arguments, proxied=proxied))
        return groups[-1]

    yield make
    for group in groups:
        group.close()
        for member in group.members:
            assert member.process is None or "Traceback" not in member.log(), member.log()
