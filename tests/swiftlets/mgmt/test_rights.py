import pytest

import parleymq
from parleymq.admin import Admin
from testbed.managing import names, url_of

CHANGES = [
    lambda a: a.create("/queues/new"),
    lambda a: a.purge("q"),
    lambda a: a.move("q", "other"),
    lambda a: a.set("/queues/q", max_length=0),
    lambda a: a.delete("/queues/q"),
    lambda a: a.create("/exchanges/new"),
    lambda a: a.create("/bindings", source="amq.topic", destination="q"),
    lambda a: a.create("/policies/p", pattern="", definition={"max-length": 0}),
    lambda a: a.create("/vhosts/new"),
    lambda a: a.set("/users/user", tags=["administrator"]),
    lambda a: a.set("/router", log_level="error"),
    lambda a: a.run("/stacks/smqp/400", "retire"),
    lambda a: a.import_definitions({"queues": [{"name": "new"}]}),
    lambda a: a.export_definitions(),
    lambda a: a.run("/store", "snapshot"),
    lambda a: a.list("/users"),
    lambda a: a.list("/settings"),
    lambda a: a.view("q"),
]


@pytest.fixture
def root(router, admin, session):
    session.producer("q").send("x")
    admin.create("/queues/other")
    admin.create("/users/root", password="pw", tags=["administrator"])
    return admin


def test_a_client_or_a_router_cannot_manage(router, root):
    root.create("/users/user", password="pw", tags=["router", "impersonator"])
    root.create("/permissions/user", configure=".*", write=".*", read=".*")
    with pytest.raises(parleymq.AccessRefused, match="needs one of the tags administrator"):
        Admin(url_of(router, "user", "pw"))
    for user, password in (("root", "wrong"), ("guest", "guest")):
        with pytest.raises(parleymq.AccessRefused, match="login refused"):
            Admin(url_of(router, user, password))


@pytest.mark.parametrize("tag", ["monitoring", "management"])
def test_a_user_without_the_right_looks_and_changes_nothing(router, root, tag):
    root.create("/users/user", password="pw", tags=[tag])
    root.create("/permissions/user")
    before = root.export_definitions()
    with Admin(url_of(router, "user", "pw")) as user:
        assert names(user.list("/queues")) == ["other", "q"]
        assert "users" not in names(user.describe())
        for change in CHANGES:
            with pytest.raises(parleymq.AccessRefused):
                change(user)
    assert root.export_definitions() == before
    assert root.get("/queues/q")["ready"] == 1


def test_a_manager_keeps_to_its_vhost_and_its_names(router, root):
    root.create("/vhosts/shop")
    root.create("/users/user", password="pw", tags=["management"])
    root.router(root.name, "shop").create("/permissions/user", configure="^mine", read="^mine")
    with Admin(url_of(router, "user", "pw", vhost="shop")) as user:
        user.create("/queues/mine")
        assert user.purge("mine") == 0
        for refused in (
            lambda: user.create("/queues/theirs"),
            lambda: user.set("/queues/mine", dead_letter_exchange=""),
            lambda: user.list("/connections"),
            lambda: user.router(user.name, "/").list("/queues"),
        ):
            with pytest.raises(parleymq.AccessRefused):
                refused()
        root.delete("/vhosts/shop")
        root.create("/vhosts/shop")
        with pytest.raises(parleymq.AccessRefused):
            user.list("/queues")


@pytest.mark.parametrize(
    "change",
    [
        lambda root: root.delete("/users/user"),
        lambda root: root.set("/users/user", tags=[]),
        lambda root: root.set("/users/user", password="new"),
    ],
)
def test_an_open_tool_loses_a_right_at_once(router, root, change):
    root.create("/users/user", password="pw", tags=["administrator"])
    with Admin(url_of(router, "user", "pw")) as user:
        user.set("/users/user", password="its own")
        user.create("/queues/before")
        change(root)
        with pytest.raises(parleymq.AccessRefused):
            user.create("/queues/after")


def test_no_change_may_leave_no_administrator(admin):
    def refused(change):
        with pytest.raises(parleymq.PreconditionFailed, match="no administrator able to log in"):
            change()

    refused(lambda: admin.create("/users/app", password="pw"))
    refused(lambda: admin.create("/users/root", tags=["administrator"]))
    admin.create("/users/root", password="pw", tags=["administrator"])
    refused(lambda: admin.delete("/users/root"))
    refused(lambda: admin.set("/users/root", tags=["monitoring"]))
    refused(
        lambda: admin.import_definitions({"users": [{"name": "root", "tags": "administrator"}]})
    )
    admin.create("/users/second", password="pw", tags=["administrator"])
    admin.delete("/users/root")


def test_what_the_configuration_declares_is_changed_there():
    policy = {"name": "p", "pattern": "", "definition": {}}
    users = [{"name": "root", "password": "pw", "tags": ["administrator"]}]
    config = {"auth": {"users": users}, "queues": {"vhosts": ["shop"], "policies": [policy]}}
    with parleymq.Router(config) as router, Admin(url_of(router, "root", "pw")) as admin:
        for path in ("/users/root", "/vhosts/shop", "/policies/p"):
            with pytest.raises(parleymq.PreconditionFailed, match="in the configuration"):
                admin.delete(path)
