"""This module is a client for the HTTP port of a router, or of a RabbitMQ."""

import base64
import http.client
import json
import re
import urllib.parse
from typing import Any, NamedTuple

from parleymq.swiftlets.web.swiftlet import WebSwiftlet

EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}
TAKE = {"count": 10, "ackmode": "ack_requeue_false", "encoding": "auto"}


class Answer(NamedTuple):
    status: int
    value: Any
    headers: Any


def http_url(router):
    if hasattr(router, "ready_line"):
        return re.search(r"https?://\S+", router.ready_line)[0]
    return router.kernel.get(WebSwiftlet).addresses()[0]


def message(key, payload="hello", **properties):
    fields = {"routing_key": key, "payload": payload, "payload_encoding": "string"}
    return fields | {"properties": properties}


class Http:
    def __init__(self, url, user="guest", password="guest", tls=None):
        self.url = url
        self._tls = tls
        login = base64.b64encode(f"{user}:{password}".encode()).decode()
        self._headers = {"Authorization": f"Basic {login}"} if user else {}

    def send(self, method, path, body=None, headers=None):
        """Send a request, and return the answer with its body as text, not parsed as JSON."""
        address = urllib.parse.urlsplit(self.url).netloc
        if self._tls:
            connection = http.client.HTTPSConnection(address, timeout=100, context=self._tls)
        else:
            connection = http.client.HTTPConnection(address, timeout=100)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        try:
            headers = {"Content-Type": "application/json"} | self._headers | (headers or {})
            connection.request(method, path, data, headers)
            response = connection.getresponse()
            return Answer(response.status, response.read().decode(), response.headers)
        finally:
            connection.close()

    def __call__(self, method, path, body=None, headers=None):
        answer = self.send(method, path, body, headers)
        is_json = answer.value and "json" in answer.headers.get("Content-Type", "")
        return answer._replace(value=json.loads(answer.value)) if is_json else answer

    def ok(self, method, path, body=None):
        answer = self(method, path, body)
        assert answer.status < 300, (method, path, answer.value)
        return answer.value

    def add_user(self, name, tags, *vhosts):
        """Create a user with all permissions in `vhosts`, and return a client of that user."""
        self.ok("PUT", f"/api/users/{name}", {"password": f"{name}-secret", "tags": tags})
        for vhost in vhosts:
            self.ok("PUT", f"/api/permissions/{vhost}/{name}", EVERYTHING)
        return Http(self.url, name, f"{name}-secret")
