import pytest

import parleymq
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet


def test_a_transaction_that_would_overfill_the_disk_is_refused_whole():
    router = parleymq.Router(store_reserve_bytes=2**20)
    with router, parleymq.connect(router.url) as connection:
        disk = router.kernel.get(StoreSwiftlet).disk
        disk.space = lambda: (4 * 2**20, 2**30)
        session = connection.session(transacted=True)
        producer = session.producer("orders")
        producer.send_many([bytes(2**20)] * 3)
        with pytest.raises(parleymq.ParleyError, match="half of the free disk space"):
            session.commit()
        producer.send("small")
        session.commit()
        assert [message.body for message in connection.session().browse("orders")] == ["small"]
