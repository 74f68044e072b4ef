"""Runs npm's `oidc-provider`, a certified OpenID provider."""

import contextlib
import json
import subprocess
import urllib.parse
from pathlib import Path

from testbed.web import Http
from tests.support.issuer import EVERY_RIGHT, jwk
from tests.support.node import NodeProgram

SCOPES = f"{EVERY_RIGHT} mq.tag:administrator"


@contextlib.contextmanager
def openid_provider(port, keys=("first",), explorer="http://127.0.0.1/", seconds=600):
    """Yield a function that gets a token for the client `shop`. The first key signs."""
    program = NodeProgram(Path(__file__).with_suffix(".cjs"), "oidc-provider@9.16.1")
    options = {"port": port, "explorer": explorer, "scopes": SCOPES, "seconds": seconds}
    options["keys"] = [jwk(name, private=True) for name in keys]

    def token(resource="urn:mq", scope=SCOPES):
        form = {"grant_type": "client_credentials", "resource": resource, "scope": scope}
        kind = {"Content-Type": "application/x-www-form-urlencoded"}
        client = Http(f"http://127.0.0.1:{port}", "shop", "secret")
        answer = client("POST", "/token", urllib.parse.urlencode(form).encode(), kind)
        return answer.value["access_token"]

    command = [*program.command, json.dumps(options)]
    with subprocess.Popen(command, env=program.env, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "listening\n" in process.stdout, "the provider did not start"
            yield token
        finally:
            process.kill()
