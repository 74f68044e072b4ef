import pytest

import parleymq
from parleymq.admin import Admin
from testbed.managing import MANAGEMENT_VERSIONS
from testbed.stacks import VERSIONS
from testbed.waiting import eventually

OLDEST, NEWEST = VERSIONS[0], VERSIONS[-1]


def use_of(admin, family, version):
    return next(u for u in admin.versions() if (u.family, u.version) == (family, version))


def test_retire_names_the_users_and_force_cuts_them_off_until_restore(tmp_path):
    with parleymq.Router(data=tmp_path) as router, Admin(router.url) as admin:
        assert use_of(admin, "smqp", OLDEST).last_used is None
        old = parleymq.connect(router.url, version=OLDEST).session().producer("q")
        old.send("kept")
        (who,) = use_of(admin, "smqp", OLDEST).users
        assert "user guest" in who
        with pytest.raises(parleymq.PreconditionFailed) as refusal:
            admin.retire("smqp", OLDEST)
        assert who in str(refusal.value)
        old.send("still served")
        assert admin.retire("smqp", OLDEST, force=True) == [who]
        with pytest.raises(parleymq.ConnectionLost, match="retired"):
            old.send("too late")
    with parleymq.Router(data=tmp_path) as router, Admin(router.url) as admin:
        use = use_of(admin, "smqp", OLDEST)
        assert use.retired and use.last_used and not use.in_use
        with pytest.raises(parleymq.VersionRefused):
            parleymq.connect(router.url, version=OLDEST)
        admin.restore("smqp", OLDEST)
        with parleymq.connect(router.url, version=OLDEST) as connection:
            assert connection.session().consumer("q").receive(timeout=30).body == "kept"


def test_neither_retire_nor_release_locks_the_administrator_out(tmp_path):
    *older, newest = MANAGEMENT_VERSIONS
    with parleymq.Router(data=tmp_path) as router, Admin(router.url) as admin:
        with pytest.raises(parleymq.PreconditionFailed, match="this tool is using"):
            admin.retire("mgmt", newest, force=True)
        for version in older:
            admin.retire("mgmt", version)
        with pytest.raises(parleymq.PreconditionFailed, match="last stack"):
            admin.retire("mgmt", newest, force=True)
        admin.retire("smqp", NEWEST)
    with parleymq.Router(data=tmp_path, release=older[0]) as router, Admin(router.url) as admin:
        assert (admin.version, admin.release) == (older[0], older[0])
        with pytest.raises(parleymq.NotFound, match=rf"release {older[0]}\) has no smqp {NEWEST}"):
            admin.restore("smqp", NEWEST)
    with parleymq.Router(data=tmp_path) as router, Admin(router.url) as admin:
        assert use_of(admin, "smqp", NEWEST).retired
        assert use_of(admin, "mgmt", older[0]).retired


def test_a_check_tells_the_stranded_from_those_who_fall_back(router, admin):
    def outcomes():
        return {r.outcome: r for r in admin.check_release(OLDEST) if r.stack.startswith("smqp ")}

    with parleymq.connect(router.url, version=OLDEST):
        assert outcomes() == {}
        with parleymq.connect(router.url), parleymq.connect(router.url, version=NEWEST):
            found = outcomes()
    assert found["stranded"].detail.startswith(f"it has {NEWEST}, and release {OLDEST}")
    assert found["falls back"].detail.startswith(f"to smqp {OLDEST}, without batches")
    eventually(lambda: outcomes() == {})
    admin.retire("smqp", OLDEST, force=True)
    assert outcomes()["stranded"].detail == f"release {OLDEST} would serve no smqp stack"
