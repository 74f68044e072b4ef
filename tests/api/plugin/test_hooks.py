"""Every hook has a section in docs/hooks.md, and a test here that runs that section's example."""

import sys

import pika
import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.negotiation import PluginError
from parleymq.plugins import discover
from parleymq.startup import router_registry
from testbed import processes
from tests.docs.markdown import blocks
from tests.support.plugins import ROOT, edited

HOOKS = sorted(vars(router_registry()._plugins.hook))


def source_of(hook):
    page = (ROOT / "docs" / "hooks.md").read_text()
    return next(blocks(page.partition(f"\n## `{hook}`\n")[2].partition("\n## ")[0])).text


@pytest.fixture
def example(request, install):
    hook = request.function.__name__.removeprefix("test_")
    return install(f"example_{hook}", source_of(hook), entry_point=True)


@pytest.mark.parametrize("hook", HOOKS)
def test_a_hook_is_documented_and_its_example_is_tested(hook):
    assert f"def {hook}()" in source_of(hook)
    assert "example" in globals()[f"test_{hook}"].__code__.co_varnames


def test_parleymq_stacks(example):
    registry = discover()
    (stack,) = registry.stacks("chess")
    assert (stack.version, registry.package(stack)) == (1, example)


def test_parleymq_converters(example):
    converter, move = discover().converter("chess", 1), sys.modules[example].Move
    assert converter.decode(converter.encode(move("e4", "bold"))) == move("e4")


def test_parleymq_swiftlets(example, capsys):
    with parleymq.Router(name="shop", greeter_text="hi"):
        assert capsys.readouterr().out == "hi from shop\n"


def test_parleymq_entities(example):
    with parleymq.Router() as router, Admin(router.url) as admin:
        assert admin.list("/words") == [{"name": "greeting", "letters": 5}]
        assert admin.run("/words/greeting", "shout") == "HELLO"


def test_parleymq_directories(example, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "pencil")
    monkeypatch.setenv("JOB_TOKEN", "token")
    with parleymq.Router(admin_password="own") as router:

        def native(login):
            return parleymq.connect(f"smqp://{login}@127.0.0.1:{router.port}")

        def amqp(login):
            url = f"amqp://{login}@127.0.0.1:{router.port}"
            return pika.BlockingConnection(pika.URLParameters(url))

        with native("shop:pencil") as connection:
            connection.session().producer("orders").send_many([b"1", b"1"])
        for login in ("shop:pencil", "job:token", "admin:own"):
            with amqp(login) as connection:
                assert connection.channel().basic_get("orders")[2] == b"1"
        for login in ("shop:token", "job:pencil", "nobody:token", "admin:token", "guest:guest"):
            with pytest.raises(parleymq.AccessRefused):
                native(login)
            with pytest.raises(pika.exceptions.ProbableAuthenticationError):
                amqp(login)
        with pytest.raises(parleymq.AccessRefused):
            Admin(f"smqp://shop:pencil@127.0.0.1:{router.port}").list("/queues")


def test_parleymq_exchange_types(example, tmp_path):
    for is_first in (True, False):
        with (
            parleymq.Router(data=tmp_path / "data") as router,
            pika.BlockingConnection(pika.URLParameters(router.amqp_url)) as connection,
        ):
            channel = connection.channel()
            if is_first:
                channel.exchange_declare("codes", "x-prefix", durable=True)
                channel.queue_declare("swiss", durable=True)
                channel.queue_bind("swiss", "codes", "+41")
            for key in ("+4420", "+4144"):
                channel.basic_publish("codes", key, key)
            assert channel.basic_get("swiss", auto_ack=True)[2] == b"+4144"


def test_parleymq_commands(example, install, tmp_path):
    failing = edited(source_of("parleymq_commands"), "return [shout]", "return 1 / 0")
    install("a_failing_command", failing, entry_point=True)
    ran = processes.parleymq("shout", "hey", env={"PYTHONPATH": str(tmp_path)})
    assert (ran.returncode, ran.stdout) == (0, b"HEY\n")
    assert b"'a_failing_command-entry' is refused" in ran.stderr


def test_an_exchange_type_cannot_replace_a_built_in_one(install):
    source = edited(source_of("parleymq_exchange_types"), "x-prefix", "x-consistent-hash")
    with pytest.raises(PluginError, match=r"'usurper' is refused: .*an unused name"):
        parleymq.Router(plugin=[install("usurper", source)]).start()
