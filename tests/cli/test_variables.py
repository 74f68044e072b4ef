"""Each setting can be a variable, and a variable that nearly spells one stops the start."""

import pytest

from parleymq.admin import Admin
from parleymq.startup import router_registry
from parleymq.swiftlets.kernel import config
from parleymq.swiftlets.kernel.kernel import sections
from parleymq.swiftlets.kernel.settings import ConfigError, declared
from testbed.processes import RouterProcess, parleymq

SECTIONS = sections(router_registry())
SETTINGS = list(declared(SECTIONS))
SAMPLES = {
    "net.extra_ports": "1883 61613",
    "auth.users": '[{name = "ann", tags = ["management"]}]',
    "queues.policies": '[{name = "p", pattern = "", definition = {max-length = 1}}]',
    "routing.links": '[{url = "smqp://127.0.0.1"}]',
    "routing.static_routes": '[{router = "paris"}]',
    "routing.filters": '[{neighbour = "paris"}]',
    "routing.labels": '{region = "eu"}',
    "ldap.groups": '{"cn=ops,dc=example" = ["tag:monitoring"]}',
    "ldap.user_limits": "{max-channels = 1}",
    "oauth.user_limits": "{max-channels = 1}",
    "oauth.scope_aliases": '{ops = ["mq.tag:monitoring"]}',
    "oauth.login_parameters": '{resource = "urn:mq"}',
    "shovel.shovels": '[{name = "s"}]',
    "router.memory_bytes": "100000000",
    "stream.product_version": "4.1.0",
    "log.format": "json",
    "router.log_level": "debug",
}
KUBERNETES = {
    "PARLEYMQ_PORT": "tcp://10.0.0.1:5672",
    "PARLEYMQ_SERVICE_HOST": "10.0.0.1",
    "PARLEYMQ_SERVICE_PORT": "5672",
    "PARLEYMQ_SERVICE_PORT_HTTP": "15672",
    "PARLEYMQ_PORT_5672_TCP": "tcp://10.0.0.1:5672",
    "PARLEYMQ_PORT_5672_TCP_ADDR": "10.0.0.1",
    "PARLEYMQ_HTTP_PORT": "tcp://[fd00::1]:15672",
    "PARLEYMQ_HA_PORT": "tcp://10.0.0.2:5672",
    "PARLEYMQ_HA_SERVICE_HOST": "10.0.0.2",
}
OF_OTHERS = """URL PASSWORD_FILE WAIT JSON COUNT TIMEOUT ADMIN_TIMEOUT COMPILE TEST_PROGRAMS OUTPUT
TOKEN_FILE
MIGRATE_SOURCE PERF_RATE STACK_VERSION HOST USER PASSWORD VHOST HOME VERSION AMQP_URL QUEUE
AMQP_HOST AMQP_URI AMQP_USER AMQP_PASSWORD ROUTING_KEY ROUTER_HOST ROUTER_IMAGE LOG_FILE BIN"""


def check(environment):
    from parleymq.swiftlets.kernel.variables import check_spelling

    check_spelling(SETTINGS, environment)


@pytest.mark.parametrize("setting", SETTINGS, ids=lambda s: f"{s.section}.{s.key}")
def test_section_and_key_spell_every_setting(setting):
    text = SAMPLES.get(f"{setting.section}.{setting.key}", "other")
    if setting.type in (bool, int) and text == "other":
        text = str(not setting.default if setting.type is bool else setting.default + 1)
    variable = f"PARLEYMQ_{setting.section}_{setting.key}".upper()
    loaded = config.load(SECTIONS, {}, {}, {variable: text})[setting.section]
    assert getattr(loaded, setting.key) not in (setting.default, {})


def test_a_misspelt_variable_stops_the_start(tmp_path):
    wrong = {"PARLEYMQ_TLS_CERTIFICATE": "chain.pem", "PARLEYMQ_STORE_DATA": str(tmp_path / "data")}
    done = parleymq("serve", "--port", "0", "--http-port", "0", env=wrong, timeout=20)
    assert done.returncode == 1
    assert b"did you mean PARLEYMQ_NET_TLS_CERTIFICATE?" in done.stderr
    assert not (tmp_path / "data").exists()


def test_the_variables_of_others_do_not_stop_it(tmp_path):
    others = {f"PARLEYMQ_{name}": "1" for name in OF_OTHERS.split()}
    others |= {"PARLEYMQ_OPTS": "-Dswiftmq.smqp.version=400", "PARLEYMQ_ROUTER_NAME": "east"}
    with RouterProcess(tmp_path, env=KUBERNETES | others) as router, Admin(router.url) as admin:
        assert admin.name == "east"
    assert config.load(SECTIONS, {}, {}, KUBERNETES)["net"].port == 5672


def test_no_variable_that_kubernetes_makes_for_a_service_is_a_setting(caplog):
    words = {
        word for s in SETTINGS for name in s.variables for word in (name, name.rsplit("_", 1)[0])
    }
    environment = {}
    for service in {
        *words,
        "PARLEYMQ_PODS",
        "PARLEYMQ_1",
        "PARLEYMQ__X",
        "PARLEY_MQ",
        "MY_PARLEYMQ",
    }:
        for suffix, value in {
            "SERVICE_HOST": "10.0.0.1",
            "SERVICE_PORT": "5672",
            "SERVICE_PORT_AMQP_TLS": "5671",
            "PORT": "tcp://10.0.0.1:5672",
            "PORT_5672_TCP": "tcp://[fd00::1]:5672",
            "PORT_5672_TCP_PROTO": "tcp",
            "PORT_5672_TCP_PORT": "5672",
            "PORT_53_UDP_ADDR": "10.0.0.1",
        }.items():
            environment[f"{service}_{suffix}"] = value
    check(environment)
    assert not caplog.records
    assert config.load(SECTIONS, {}, {}, environment) == config.load(SECTIONS, {}, {}, {})


@pytest.mark.parametrize(
    ("wrong", "meant"),
    [
        ("PARLEYMQ_PROT", "PORT"),
        ("PARLEYMQ_PORTS", "PORT"),
        ("parleymq_port", "PORT"),
        ("PARLEYMQ_NET__PORT", "NET_PORT"),
        ("PARLEYMQ_AMQP_PORT", "PORT"),
        ("PARLEYMQ_TLS_CERT", "NET_TLS_CERTIFICATE"),
        ("PARLEYMQ_TLS_KEY_FILE", "NET_TLS_KEY"),
        ("PARLEYMQ_NET_TLS_CERTIFCATE", "NET_TLS_CERTIFICATE"),
        ("PARLEYMQ_DATA_DIR", "DATA"),
        ("PARLEYMQ_STORE_DIR", "STORE_DATA"),
        ("PARLEYMQ_ADMIN_PASS", "ADMIN_PASSWORD"),
        ("PARLEYMQ_QUEUE_AUTO_CREATE", "QUEUES_AUTO_CREATE"),
        ("PARLEYMQ_MIN_COPIES", "HA_MIN_COPIES"),
        ("PARLEYMQ_HA_SECRET", "HA_SECRET_FILE"),
        ("PARLEYMQ_HTTP_HOSTS", "HTTP_HOST"),
        ("PARLEYMQ_HEARTBEAT_MS", "NET_HEARTBEAT_MS or PARLEYMQ_ROUTING_HEARTBEAT_MS"),
        ("PARLEYMQ_CONFIG_FILE", "CONFIG"),
    ],
)
def test_a_near_miss_names_the_right_variable(wrong, meant):
    with pytest.raises(ConfigError, match=rf"{wrong}; did you mean PARLEYMQ_{meant}\?"):
        check({wrong: "1"})


def test_every_slip_of_one_letter_is_caught():
    known = {name for setting in SETTINGS for name in setting.variables}
    for number, name in enumerate(sorted(known)):
        at = len("PARLEYMQ_") + number % (len(name) - len("PARLEYMQ_"))
        for wrong in {name[:at] + name[at + 1 :], f"{name[:at]}Z{name[at + 1 :]}"} - known:
            with pytest.raises(ConfigError, match="did you mean"):
                check({wrong: "1"})


@pytest.mark.parametrize(
    ("environment", "problem"),
    [
        ({"PARLEYMQ_DATA": "a", "PARLEYMQ_STORE_DATA": "b"}, "one setting, and differ"),
        ({"PARLEYMQ_ROUTING_LABELS": "region=eu"}, "must be one TOML value"),
        ({"PARLEYMQ_AUTH_USERS": '[{name = "ann"}, {name = "ann"}]'}, "the name 'ann' twice"),
    ],
)
def test_a_value_that_would_be_dropped_is_refused(environment, problem):
    with pytest.raises(ConfigError, match=problem):
        config.load(SECTIONS, {}, {}, environment)
