"""What each page takes for granted. Unless it is named here, that is one empty router."""

import site
import sysconfig
import venv
from pathlib import Path

import pytest
import trustme

from testbed import programs
from tests.docs.markdown import ROOT
from tests.support.issuer import EVERY_RIGHT, running_issuer


def nothing(reader):
    """The page starts what it needs."""


def a_router(reader):
    reader.type("parleymq serve")


def a_session(reader):
    a_router(reader)
    reader.python("import parleymq; session = parleymq.connect().session()")


def a_channel(reader):
    a_router(reader)
    address = 'pika.URLParameters("amqp://127.0.0.1:5672")'
    reader.python(
        reader.local(f"import pika; channel = pika.BlockingConnection({address}).channel()")
    )


def a_bound_name(reader):
    a_router(reader)
    _link(reader, "router2")
    reader.python('import parleymq.naming as n; n.Context().bind("jms/Orders", "orders@router2")')


def a_stopped_router(reader):
    a_router(reader)
    reader.type("kill %1")


def a_router_and_curl(reader):
    programs.require("curl")
    a_router(reader)


def a_secret_for_prometheus(reader):
    _administrator(reader)
    a_router(reader)
    reader.save("prometheus.secret", "secret")


def etcd(reader):
    programs.require("etcd")


def two_routers(reader):
    for name in ("root", "app"):
        reader.save(f"{name}.secret", "secret")
    reader.save("definitions.json", '{"queues": []}')
    _administrator(reader)
    reader.type("parleymq serve --name a")
    _link(reader, "b", "--release 400")
    reader.type("parleymq admin -c 'sr b; new /users/root tags=administrator password=secret'")
    # The restored router is on another machine.
    reader.variables |= {"PARLEYMQ_PORT": "0", "PARLEYMQ_HTTP_PORT": "0"}


def a_token(reader):
    issuer = reader.enter_context(running_issuer())
    reader.save("token.jwt", issuer.token(f"{EVERY_RIGHT} mq.tag:management"))
    reader.type(f"parleymq serve --oauth-issuer {issuer.url} --oauth-audience mq")


def secrets_and_certificates(reader):
    for name in ("run/secrets/parleymq", "secret"):
        reader.save(name, "secret")
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    reader.save("ca.pem", authority.cert_pem.bytes().decode())
    both = reader.save("both.pem", certificate.private_key_and_cert_chain_pem.bytes().decode())
    for setting in ("CERTIFICATE", "KEY"):
        reader.variables[f"PARLEYMQ_NET_TLS_{setting}"] = str(both)


def an_environment_to_install_in(reader):
    """A new one, which borrows our packages and has no compiler."""
    pytest.importorskip("setuptools", "77", reason="this environment cannot build")
    home = reader.folder / "environment"
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    borrowed = (f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages())
    (packages / "borrowed.pth").write_text("".join(borrowed))
    reader.use_python(home / "bin" / "python")
    # pip reads the last as the value of its option `build_isolation`.
    reader.variables |= {
        "CC": "no-such-compiler",
        "PIP_NO_CACHE_DIR": "1",
        "PIP_NO_BUILD_ISOLATION": "false",
    }


def the_examples_on_the_path(reader):
    reader.variables["PYTHONPATH"] = ":".join(map(str, ROOT.glob("examples/*/src")))
    reader.variables["PYTHONDONTWRITEBYTECODE"] = "1"


def _administrator(reader):
    reader.variables["PARLEYMQ_ADMIN_PASSWORD"] = "secret"
    reader.variables["PARLEYMQ_URL"] = reader.local("smqp://admin:secret@127.0.0.1:5672")


def _link(reader, name, options=""):
    where = f"--data {name} --port {reader.port('5673')} --http-port 0 --connect $PARLEYMQ_URL"
    reader.type(f"parleymq serve --name {name} {where} {options}")
    reader.type(f"parleymq send --wait 60 unused@{name} < /dev/null")


SCENES = {
    "README.md": nothing,
    "docs/administration.md": two_routers,
    "docs/coming-from-rabbitmq.md": nothing,
    "docs/foreign-stacks.md": an_environment_to_install_in,
    "docs/high-availability.md": etcd,
    "docs/hooks.md": nothing,
    "docs/http-api.md": a_router_and_curl,
    "docs/monitoring.md": a_secret_for_prometheus,
    "docs/naming.md": a_bound_name,
    "docs/networks.md": nothing,
    "docs/plugins.md": an_environment_to_install_in,
    "docs/production.md": nothing,
    "docs/queues.md": a_channel,
    "docs/recovery.md": nothing,
    "docs/security.md": secrets_and_certificates,
    "docs/selectors.md": a_session,
    "docs/settings.md": nothing,
    "docs/single-sign-on.md": a_token,
    "docs/tenants.md": two_routers,
    "docs/store.md": a_stopped_router,
    "docs/stomp.md": nothing,
    "docs/testing.md": nothing,
    "docs/websocket.md": nothing,
    "examples/keyvalue/README.md": the_examples_on_the_path,
}
