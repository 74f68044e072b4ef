"""An issuer on loopback that signs whatever a test asks for, and can stop answering."""

import contextlib
import functools
import http.server
import json
import threading
import time

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

AUDIENCE = "mq"
EVERY_RIGHT = "mq.configure:*/* mq.write:*/*/* mq.read:*/*/*"
KEPT_GUEST = {
    "auth": {"users": [{"name": "guest", "password": "guest", "tags": ["administrator"]}]}
}


@functools.cache
def private_key(name, algorithm="RS256"):
    if algorithm == "EdDSA":
        return ed25519.Ed25519PrivateKey.generate()
    if algorithm == "ES256":
        return ec.generate_private_key(ec.SECP256R1())
    return rsa.generate_private_key(65537, 2048)


def jwk(name, algorithm="RS256", private=False):
    key = private_key(name, algorithm)
    exported = key if private else key.public_key()
    fields = jwt.get_algorithm_by_name(algorithm).to_jwk(exported, as_dict=True)
    fields.pop("key_ops", None)
    return fields | {"kid": name}


class Issuer:
    def __init__(self, url):
        self.url = url
        self.keys = [jwk("first")]
        self.metadata = {"issuer": url, "jwks_uri": f"{url}/keys"}
        self.fetches = self.discoveries = 0
        self.answering = threading.Event()
        self.answering.set()

    def config(self, **settings):
        return {"oauth": {"issuer": self.url, "audience": AUDIENCE} | settings}

    def token(self, scope=EVERY_RIGHT, seconds=600, key="first", algorithm="RS256", **claims):
        """A claim that is None is left out."""
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": "ann", "exp": int(time.time() + seconds)}
        given = {k: v for k, v in (usual | {"scope": scope} | claims).items() if v is not None}
        return jwt.encode(given, private_key(key, algorithm), algorithm, {"kid": key})


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server.issuer
        issuer.answering.wait()
        issuer.fetches += self.path == "/keys"
        issuer.discoveries += self.path != "/keys"
        answer = {"keys": issuer.keys} if self.path == "/keys" else issuer.metadata
        with contextlib.suppress(OSError):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def running_issuer(tls=None):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.issuer = Issuer(f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.issuer
        finally:
            server.issuer.answering.set()
            server.shutdown()
