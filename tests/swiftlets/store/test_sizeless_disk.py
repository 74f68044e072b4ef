"""Some network and FUSE file systems report a size of 0."""

import os

from tests.support.networks import Network, take


def test_publishers_transactions_and_backlogs_work_on_it(tmp_path, monkeypatch, caplog):
    nothing = os.statvfs_result((4096, 4096, 0, 0, 0, 0, 0, 0, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda path: nothing)
    with Network(tmp_path) as network:
        network.chain(east=0, west=0)
        session = network.session("east", transacted=True)
        session.producer("orders@west").send_many([bytes(2**20)] * 8)
        session.commit()
        assert len(take(network.session("west").consumer("orders"), 8)) == 8
    assert "blocked" not in caplog.text
