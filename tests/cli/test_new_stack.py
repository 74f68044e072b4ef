import json
import tomllib

import pytest
from click.testing import CliRunner

from parleymq.cli.group import parleymq
from parleymq.plugins import discover
from testbed.stacks import REGISTRY, VERSIONS
from tests.support.pytest_runs import pytest_in

FAMILIES = [family for family in REGISTRY.families() if not REGISTRY.stacks(family)[0].is_foreign]


def run(*arguments):
    return CliRunner().invoke(parleymq, list(map(str, arguments)))


def scaffold(folder, family="smqp", version=9000):
    return run("new-stack", folder, "--family", family, "--version", version)


def test_every_familys_scaffold_passes_the_kit(tmp_path):
    """The client family's is left to the tutorial's test."""
    folders = [tmp_path / f"my {family}" for family in FAMILIES if family != "smqp"]
    for folder in folders:
        assert scaffold(folder, folder.name.removeprefix("my ")).exit_code == 0
    path = " ".join(f"'{folder}/src'" for folder in folders)
    options = ["-c", "/dev/null", "--rootdir", tmp_path, "-o", f"pythonpath={path}"]
    ran = pytest_in(tmp_path, *options, "--import-mode=importlib", "--parleymq-record", *folders)
    assert ran.returncode == 0, ran.stdout
    assert all(len(list(folder.glob("tests/recordings/*-9000.txt"))) == 1 for folder in folders)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_scaffold_begins_as_the_newest_stack(family, tmp_path, monkeypatch):
    folder = tmp_path / f"same_{family}"
    scaffold(folder, family)
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    (module,) = project["entry-points"]["parleymq"].values()
    monkeypatch.syspath_prepend(folder / "src")
    *_, newest, made = discover([module]).stacks(family)
    assert made.shape() == newest.shape()
    changes = run("stacks", "diff", family, newest.version, 9000, "--json", "--plugin", module)
    assert not any(json.loads(changes.stdout).values())
    assert f"9000 ({module})" in run("stacks", "--plugin", module).stdout


@pytest.mark.parametrize("name", ["json", "parleymq", "800", "class"])
def test_a_package_never_hides_another(name, tmp_path):
    scaffold(tmp_path / name)
    assert (tmp_path / name / "src" / f"parleymq_{name}" / "__init__.py").exists()


def test_mistakes_are_named_and_nothing_is_written(tmp_path):
    assert "no native family" in scaffold(tmp_path, "amqp").output
    assert "is given by parleymq" in scaffold(tmp_path, version=VERSIONS[0]).output
    (tmp_path / "mine.txt").touch()
    assert "is not empty" in scaffold(tmp_path).output
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]


def test_a_diff_names_what_changed_and_what_would_be_dropped():
    found = json.loads(run("stacks", "diff", "smqp", 400, 750, "--json").stdout)
    assert "reject: code 48, caller to answerer" in found["frames added"]
    assert "credit.bytes: uint" in found["fields added"]
    assert "message.expires_at_ms: uint" in found["fields removed"]
    assert "layout: named-key maps -> positional arrays" in found["encoding changed"]
    assert any(line.startswith("absolute expiry") for line in found["features removed"])
    assert found["dropped from 400 to 750"] == []
    dropped = [line.split()[0] for line in found["dropped from 750 to 400"]]
    assert dropped == ["message.delay_ms", "message.deliveries"]
    assert run("stacks", "diff", "route", 750, 600).stdout.endswith(
        "Dropped from 750 to 600\n  release\n  labels\nDropped from 600 to 750\n  nothing\n"
    )
    assert "there is no smqp 1" in run("stacks", "diff", "smqp", 1, 750).output


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        (["--foreign"], "there is a family smqp already"),
        (["--foreign", "--family", "My Protocol"], "lower-case letters"),
        (["--foreign", "--family", "telex", "--from", 1], "takes no --from"),
        (["--family", "telex"], "or use --foreign"),
    ],
)
def test_a_foreign_stack_needs_a_family_of_its_own(tmp_path, options, problem):
    result = run("new-stack", tmp_path / "telex", "--version", 1, *options)
    assert problem in result.output and not (tmp_path / "telex").exists()
