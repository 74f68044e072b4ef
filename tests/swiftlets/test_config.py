import re

import pytest

from parleymq.startup import router_registry
from parleymq.swiftlets.kernel import config
from parleymq.swiftlets.kernel.kernel import sections
from parleymq.swiftlets.kernel.settings import ConfigError, declared

SECTIONS = sections(router_registry())


@pytest.fixture
def load(tmp_path):
    def load(text="", options=None, environment=None):
        path = tmp_path / "router.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return config.load(SECTIONS, config.read_file(path), options or {}, environment or {})

    return load


def test_options_beat_variables_which_beat_the_file():
    def port(*sources):
        return config.load(SECTIONS, *sources)["net"].port

    file, variables = {"net": {"port": 1}}, {"PARLEYMQ_PORT": "2"}
    assert port({}, {}, {}) == 5672
    assert port(file, {}, {"PARLEYMQ_PORT": ""}) == 1
    assert port(file, {}, variables) == 2
    assert port(file, {"port": 0}, variables) == 0


def test_variables_give_truths_and_lists(load):
    variables = {"PARLEYMQ_QUEUES_AUTO_CREATE": "No", "PARLEYMQ_QUEUES_VHOSTS": "a b"}
    queues = load(environment=variables)["queues"]
    assert (queues.auto_create, queues.vhosts) == (False, ("a", "b"))


def test_a_file_from_windows_reads_like_any_other(load):
    assert load(b'\xef\xbb\xbf[router]\r\nname = "east"\r\n')["router"].name == "east"


def test_every_setting_is_described_and_has_its_own_option():
    settings = list(declared(SECTIONS))
    assert all(setting.summary for setting in settings)
    assert len({setting.flag for setting in settings}) == len(settings)


def test_a_password_is_not_shown(load):
    text = '[[auth.users]]\nname = "ann"\npassword = "hidden"'
    assert "hidden" not in repr(load(text, environment={"PARLEYMQ_ADMIN_PASSWORD": "hidden"}))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("[net]\nprot = 1", "unknown key 'net.prot'; did you mean 'net.port'?"),
        ("[nett]\nport = 1", "unknown key 'nett'; did you mean 'net'?"),
        ("[router]\nbind = 'x'", "unknown key 'router.bind'; did you mean 'net.bind'?"),
        ("port = 1", "unknown key 'port'; did you mean 'net.port'?"),
        ("data = 'x'", "unknown key 'data'; did you mean 'store.data'?"),
        ("[net]\nhandshake-ms = 1", "did you mean 'net.handshake_ms'?"),
        ("[[auth.users]]\nname = 'a'\npasword = 'b'", "did you mean 'auth.users[0].password'?"),
        ("[[auth.users]]\npassword = 'b'", "auth.users[0].name is missing"),
        ("[auth.users]\nname = 'a'", "auth.users must be a list"),
        ("'net.port' = 1", "write net.port without quotes"),
        ("net = 1", "net must be a table"),
        ("[net]\nport = '1'", "net.port must be a whole number"),
        ("[net]\nport = true", "net.port must be a whole number"),
        ("[net]\nport = 70000", "net.port must be at most 65535, not 70000"),
        ("[net]\nport = -1", "net.port must be at least 0, not -1"),
        ("[router]\nname = 'a b'", "router.name must match"),
        ("[router]\nname = east", "router.toml is not valid TOML: Invalid value (at line 2"),
        ("[router]".encode("utf-16"), "router.toml is not UTF-8 text"),
        ("a = " + "[" * 5000, "router.toml nests too deeply"),
    ],
    ids=range(19),
)
def test_a_mistake_is_named(load, text, problem):
    with pytest.raises(ConfigError, match=re.escape(problem)):
        load(text)


def test_a_bad_variable_is_named(load):
    with pytest.raises(ConfigError, match="PARLEYMQ_PORT must be a whole number, not 'many'"):
        load(environment={"PARLEYMQ_PORT": "many"})


@pytest.mark.parametrize(
    ("text", "mode", "exposed"),
    [
        ("url = 'amqp://ann:secret@host'", 0o644, True),
        ("[[users]]\npassword = 'secret'", 0o604, True),
        ("[[users]]\npassword = 'secret'", 0o440, False),
        ("url = 'amqp://ann:secret@host'", 0o600, False),
        ("url = 'amqp://guest:guest@host:5672'\npassword_file = 'secret'", 0o644, False),
    ],
)
def test_a_password_that_others_can_read_is_pointed_out(tmp_path, caplog, text, mode, exposed):
    path = tmp_path / "router.toml"
    path.write_text(text)
    path.chmod(mode)
    config.warn_if_exposed(path, config.read_file(path))
    assert ("chmod 600" in caplog.text) == exposed
