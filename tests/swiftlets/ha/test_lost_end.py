import parleymq
from testbed import processes


def test_a_standby_that_lost_its_last_segment_says_so_and_copies_it_again(new_group):
    group = new_group("--store-segment-bytes", 16384).grow_to(2)
    (standby,) = group.standbys()
    with parleymq.connect(group.url) as connection:
        for _ in range(45):
            connection.session().send("orders", bytes(1000))
    standby.stop()
    assert processes.parleymq("store", "check", standby.data).returncode == 0
    last = max(standby.data.glob("*.segment"))
    last.unlink()
    missing = f"{last} is missing"
    assert missing in processes.parleymq("store", "check", standby.data).stdout.decode()
    standby.start()
    with parleymq.connect(group.url) as connection:
        connection.session().send("orders", "confirmed by both")
    standby.stop()
    assert missing in standby.log()
    assert b"sound, and holds 46 " in processes.parleymq("store", "check", standby.data).stdout
