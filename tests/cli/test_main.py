import json
import subprocess

import click
import pytest
from click.testing import CliRunner

from parleymq import Router
from parleymq.cli import group
from parleymq.stacks.kit.identity import BUILD, VERSION
from testbed.ports import free_ports
from testbed.processes import COMMAND, environment, parleymq
from testbed.stacks import REGISTRY, VERSIONS

OLDEST = VERSIONS[0]
PIN = f"-Dswiftmq.smqp.version={OLDEST}"
NAMES = group.parleymq.list_commands(click.Context(group.parleymq))


def printed(*arguments, **variables):
    result = CliRunner().invoke(group.parleymq, arguments, env=variables, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_every_spelling_of_a_pin_reaches_the_hello(router):
    url = router.url
    assert printed("hello", "--url", url) == f"smqp {VERSIONS[-1]}\n"
    assert {
        printed("hello", "--url", f"{url}?version={OLDEST}"),
        printed(PIN, "hello", PARLEYMQ_URL=url),
        printed("hello", PIN, PARLEYMQ_URL=url),
        printed("hello", PARLEYMQ_URL=url, SWIFTMQ_SMQP_VERSION=str(OLDEST)),
        printed("hello", PARLEYMQ_URL=url, PARLEYMQ_OPTS=PIN),
    } == {f"smqp {OLDEST}\n"}


def test_hello_explains_a_refusal_too():
    with Router(release=OLDEST) as old:
        refused = parleymq("hello", "--explain", "--url", f"{old.url}?version={VERSIONS[-1]}", PIN)
    shown = dict(line.split(None, 1) for line in refused.stdout.decode().splitlines())
    assert (shown["pin"], shown["served"]) == (f"{VERSIONS[-1]}, from the URL", str(OLDEST))
    assert shown["overridden"] == f"{OLDEST}, from -Dswiftmq.smqp.version"
    assert refused.returncode == 1 and b"no common smqp version" in refused.stderr


def test_stacks_lists_every_family():
    listed = json.loads(printed("stacks", "--json"))
    assert (list(listed), listed["smqp"]) == (REGISTRY.families(), VERSIONS)
    assert ["smqp", *map(str, VERSIONS)] in map(str.split, printed("stacks").splitlines())


def test_the_version_says_which_build_it_is():
    assert printed("--version") == f"parleymq {VERSION} ({BUILD})\n"


@pytest.mark.parametrize("name", NAMES)
def test_every_command_has_help_and_takes_pins(name):
    assert "-D NAME=VALUE" in printed(name, "--help")


def test_serve_has_an_option_for_each_setting_but_none_for_a_secret():
    options = printed("serve", "--help").split()
    assert {"--port", "--admin-password-file", "--store-segment-bytes"} <= set(options)
    assert "--admin-password" not in options


def test_bash_completes_commands_and_options(tmp_path):
    (tmp_path / "parleymq").write_text(f'#!/bin/sh\nexec {" ".join(COMMAND)} "$@"\n')
    (tmp_path / "parleymq").chmod(0o755)
    script = """
        eval "$(parleymq completion bash)"
        try() { COMP_WORDS=(parleymq "$@") COMP_CWORD=$# COMPREPLY=(); _parleymq_completion parleymq
                echo "${COMPREPLY[@]}"; }
        try rec; try serve --rele
    """
    variables = environment()
    variables["PATH"] = f"{tmp_path}:{variables['PATH']}"
    output = subprocess.check_output(["bash", "-c", script], env=variables)
    assert output == b"receive\n--release\n"


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["sned"], "No such command 'sned'. Did you mean 'send'?"),
        (["hello", "--url", "smqp://ann:hidden@127.0.0.1:{closed}"], "Connection refused"),
        (["hello", "--url", "http://ann:hidden@127.0.0.1"], "must begin with smqp://"),
        (["hello", "--url", "smqp://ann:hidden@127.0.0.1:{open}"], "login refused for user 'ann'"),
        (["hello", "-Dswiftmq.smpq.version=400"], "there is no family 'smpq'"),
        (["send", "orders@\x1b[2J@", "one"], "is not NAME or NAME@ROUTER"),
    ],
    ids=range(6),
)
def test_a_failure_is_one_harmless_line(router, arguments, problem):
    ports = {"open": router.port, "closed": free_ports(1)[0]}
    done = parleymq(*(a.format(**ports) for a in arguments), env={"PARLEYMQ_URL": router.url})
    assert done.returncode
    (line,) = done.stderr.decode().splitlines()
    assert line.startswith("parleymq: ")
    assert problem in line
    assert line.isprintable()
    assert "hidden" not in line


def test_ctrl_c_during_the_imports_prints_nothing(tmp_path):
    # Not a real signal: a suite that is run in the background inherits SIGINT as ignored.
    (tmp_path / "click.py").write_text("raise KeyboardInterrupt")
    done = parleymq("hello", env={"PYTHONPATH": str(tmp_path)})
    assert (done.returncode, done.stderr) == (130, b"")
