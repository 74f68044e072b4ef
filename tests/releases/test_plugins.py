"""Plugins that were written from a release's own manual run unchanged on today's package."""

import re
import sys

import pika
import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.plugins import discover
from testbed.releases import extract
from tests.docs.markdown import blocks
from tests.support.plugins import edited, install  # noqa: F401
from tests.support.pytest_runs import pytest_in

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200)]


def page(commit, folder, name):
    return (extract(commit, folder, name) / name).read_text()


def test_the_tutorials_stack_passes_the_kit_and_serves_both_packages(
    commit, released, current, tmp_path
):
    tutorial = list(blocks(page(commit, tmp_path, "docs/plugins.md")))
    released.parleymq("new-stack", tmp_path / "acme", "--family", "smqp", "--version", 800)
    for block in (each for each in tutorial if each.language == "diff"):
        file, lines = tmp_path / block.marks["title"], block.text.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        file.write_text(edited(file.read_text(), old, new))
    ran = pytest_in(tmp_path / "acme")
    assert ran.returncode == 0, ran.stdout

    (app,) = (block.text for block in tutorial if block.marks.get("title") == "app.py")
    (promised,) = (
        b.text.partition("$ python app.py\n")[2] for b in tutorial if "app.py\n" in b.text
    )
    source = tmp_path / "acme" / "src"
    # The entry point is all that installing would add.
    (about := source / "acme-1.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[parleymq]\nacme = acme\n")
    for number, (client, server) in enumerate([(released, current), (current, released)]):
        with server.with_path(source).router(tmp_path / str(number)) as router:
            assert client.with_path(source).run("-c", app, PARLEYMQ_URL=router.url) == promised


def test_the_other_families_scaffolds_pass_the_kit(released, tmp_path):
    families = ["smqpr", "route", "notice", "jndi", "mgmt", "smqpha"]
    program = (
        "import sys; from parleymq.cli.group import parleymq\n"
        "for family in sys.argv[2:]:\n"
        "    words = [f'{sys.argv[1]}/my-{family}', '--family', family, '--version', '800']\n"
        "    parleymq(['new-stack', *words], standalone_mode=False)"
    )
    released.run("-c", program, tmp_path, *families)
    folders = [tmp_path / f"my-{family}" for family in families]
    path = " ".join(f"'{folder}/src'" for folder in folders)
    options = ["-c", "/dev/null", "--rootdir", tmp_path, "-o", f"pythonpath={path}"]
    ran = pytest_in(tmp_path, *options, "--import-mode=importlib", *folders)
    assert ran.returncode == 0, ran.stdout


def test_every_hooks_example_works(commit, current, install, tmp_path, monkeypatch, capsys):  # noqa: F811
    sections = re.split(r"\n## `(parleymq_\w+)`\n", page(commit, tmp_path, "docs/hooks.md"))[1:]
    for hook, text in zip(sections[::2], sections[1::2], strict=True):
        install(f"released_{hook}", next(blocks(text)).text, entry_point=True)
    monkeypatch.setenv("SHOP_PASSWORD", "pencil")
    monkeypatch.setenv("JOB_TOKEN", "token")

    registry = discover()
    converter, move = (
        registry.converter("chess", 1),
        sys.modules["released_parleymq_converters"].Move,
    )
    assert [stack.version for stack in registry.stacks("chess")] == [1]
    assert converter.decode(converter.encode(move("e4", "bold"))) == move("e4")
    assert current.with_path(tmp_path).parleymq("shout", "hey") == "HEY\n"
    with parleymq.Router(name="shop", greeter_text="hi") as router, Admin(router.url) as admin:
        assert capsys.readouterr().out == "hi from shop\n"
        assert admin.list("/words") == [{"name": "greeting", "letters": 5}]
        assert admin.run("greeting", "shout") == "HELLO"
        job = pika.URLParameters(f"amqp://job:token@127.0.0.1:{router.port}")
        with pika.BlockingConnection(job) as connection:
            channel = connection.channel()
            channel.exchange_declare("codes", "x-prefix")
            channel.queue_declare("swiss", durable=True)
            channel.queue_bind("swiss", "codes", "+41")
            for key in ("+4420", "+4144"):
                channel.basic_publish("codes", key, key)
        with parleymq.connect(f"smqp://shop:pencil@127.0.0.1:{router.port}") as connection:
            assert [message.body for message in connection.session().browse("swiss")] == [b"+4144"]


def test_the_key_value_example_runs_and_passes_the_kit(commit, current, tmp_path):
    folder = extract(commit, tmp_path, "examples/keyvalue") / "examples/keyvalue"
    # The README's program checks its own result.
    (program,) = blocks((folder / "README.md").read_text())
    current.with_path(folder / "src").run("-c", program.text)
    ran = pytest_in(folder)
    assert ran.returncode == 0, ran.stdout
