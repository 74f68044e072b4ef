"""The same operations through each protocol and tool. A user is a `Login`, or a name."""

import contextlib
from urllib.parse import quote

import pika

import parleymq
from parleymq.admin import Admin
from parleymq.naming import Context
from parleymq.stacks.model.formats.amqp10.sections import PROPERTIES, SUBJECT, VALUE, read_sections
from parleymq.stacks.model.formats.amqp10.values import Symbol
from testbed import web
from testbed.amqp10 import ACCEPTED, Peer, condition, frame, message, section
from testbed.managing import url_of


class Login(str):
    """A user's name with its password or token. A bare name has the password `pw`."""

    def __new__(cls, name, secret="pw", query=""):
        login = super().__new__(cls, name)
        login.secret, login.query = secret, query
        return login


def _secret(user):
    return getattr(user, "secret", "pw")


def _native_url(router, user, vhost):
    return url_of(router, user, _secret(user), vhost=vhost) + getattr(user, "query", "")


def _close(connection):
    # The router may have ended it.
    with contextlib.suppress(parleymq.ParleyError, pika.exceptions.AMQPError):
        connection.close()


class Native:
    def __init__(self, router, user, vhost, cleanup):
        self.url = _native_url(router, user, vhost)
        self.connection = parleymq.connect(self.url, reconnect=False)
        cleanup.callback(_close, self.connection)
        self.session = self.connection.session()

    def send(self, to):
        self.session.send(to, "x")

    def consume(self, source, **options):
        self.session.consumer(source, **options)

    def browse(self, queue):
        assert len(list(self.session.browse(queue))) == 1

    def transact(self, to):
        session = self.connection.session(transacted=True)
        session.send(to, "x")
        session.commit()

    def temporary(self):
        self.session.temporary_queue()

    def unbind_name(self, name):
        Context(self.url).unbind(name)

    def lookup(self, name):
        assert Context(self.url).lookup(name) == name

    def bind_name(self, name):
        Context(self.url).bind(name, "q")


class Amqp091:
    def __init__(self, router, user, vhost, cleanup):
        parameters = pika.URLParameters(
            url_of(router, user, _secret(user), "amqp", quote(vhost, ""))
        )
        self.connection = pika.BlockingConnection(parameters)
        cleanup.callback(_close, self.connection)
        self.channel = self.connection.channel()
        self.channel.confirm_delivery()

    def send(self, to):
        if to.startswith("topic:"):
            self.publish("amq.topic", to.removeprefix("topic:"))
        else:
            self.publish("amq.remote" if "@" in to else "", to)

    def publish(self, exchange, key):
        self.channel.basic_publish(exchange, key, b"x")

    def consume(self, source):
        self.channel.basic_consume(source, print)

    def send_copy(self, key, copy, exchange=""):
        self.channel.basic_publish(
            exchange, key, b"x", pika.BasicProperties(headers={"BCC": [copy]})
        )

    def transact(self, to):
        channel = self.connection.channel()
        channel.tx_select()
        topic = to.removeprefix("topic:")
        channel.basic_publish("" if topic == to else "amq.topic", topic, b"x")
        channel.tx_commit()

    def inspect(self, queue):
        self.channel.exchange_declare("x", passive=True)
        self.channel.queue_declare(queue, passive=True)

    def get(self, queue):
        assert self.channel.basic_get(queue, auto_ack=True)[2] == b"first"

    def declare(self, queue, arguments=None):
        self.channel.queue_declare(queue, durable=True, arguments=arguments)

    def declare_exchange(self, name, arguments=None):
        self.channel.exchange_declare(name, arguments=arguments)

    def bind(self, source, queue, key="other"):
        self.channel.queue_bind(queue, source, key)

    bind_key = bind

    def bind_exchange(self, source, destination):
        self.channel.exchange_bind(destination, source, "other")

    def unbind(self, source, queue):
        self.channel.queue_unbind(queue, source, "k")

    def purge(self, queue):
        self.channel.queue_purge(queue)

    def delete(self, queue):
        self.channel.queue_delete(queue)

    def delete_exchange(self, name):
        self.channel.exchange_delete(name)


class Amqp10(Peer):
    def __init__(self, router, user, vhost, cleanup):
        cleanup.callback(self.drop)
        super().__init__(router.port, login=(user, _secret(user)), hostname=f"vhost:{vhost}")

    def expect(self, name):
        while (found := self.read()).name != name:
            if found.name in ("close", "detach"):
                raise self.error(found)
        return found

    def error(self, found):
        refused = condition(found) in ("amqp:unauthorized-access", "amqp:not-allowed")
        return parleymq.AccessRefused(str(found)) if refused else AssertionError(found)

    def link(self, receives, address, terminus=None, **fields):
        answer = self.attach(receives, address, terminus, **fields)
        if answer["source" if receives else "target"] is None:
            raise self.error(self.expect("detach"))
        return answer["handle"]

    def send_to(self, address):
        state = super().publish(self.link(False, address), message(b"x"))
        if state != ACCEPTED:
            raise self.error(state)

    def send(self, to, /, **fields):
        """With fields it is a frame, as for any peer."""
        return self.write(frame(to, **fields)) if fields else self.send_to(to)

    def publish(self, exchange, key):
        self.send_to(f"/exchanges/{exchange}/{key}")

    def consume(self, source, durable=False):
        lasting = {"durable": 2, "expiry_policy": Symbol("never")} if durable else None
        self.link(True, source, lasting)

    def browse(self, queue):
        assert len(self.drain(self.link(True, queue, {"distribution_mode": Symbol("copy")}))) == 1

    def manage(self, method, path, body=None):
        self.flow(self.link(True, "/management"), 1)
        request = section(PROPERTIES, [1, None, path, method, "$me"]) + section(VALUE, body)
        self.transfer(self.link(False, "/management"), request, settled=True)
        response = read_sections(self.expect("transfer")["payload"])
        if response[PROPERTIES][SUBJECT] == "403":
            raise parleymq.AccessRefused(response[VALUE])
        assert response[PROPERTIES][SUBJECT].startswith("2"), response

    def list_bindings(self, source):
        self.manage("GET", f"/bindings?src={source}&dstq=q&key=k")

    def declare(self, queue, arguments=None):
        self.manage("PUT", f"/queues/{queue}", {"arguments": arguments or {}})

    def declare_exchange(self, name, arguments=None):
        self.manage("PUT", f"/exchanges/{name}", {"type": "direct", "arguments": arguments or {}})

    def temporary(self):
        self.link(True, None, {"dynamic": True})

    def bind(self, source, queue, kind="queue", key="other"):
        body = {"source": source, f"destination_{kind}": queue, "binding_key": key}
        self.manage("POST", "/bindings", body)

    def bind_key(self, source, queue, key):
        self.bind(source, queue, key=key)

    def bind_exchange(self, source, destination):
        self.bind(source, destination, "exchange")

    def unbind(self, source, queue):
        self.manage("DELETE", f"/bindings/src={source};dstq={queue};key=k;args=")

    def purge(self, queue):
        self.manage("DELETE", f"/queues/{quote(queue)}/messages")

    def delete(self, queue):
        self.manage("DELETE", f"/queues/{queue}")

    def delete_exchange(self, name):
        self.manage("DELETE", f"/exchanges/{name}")


class Tool:
    def __init__(self, router, user, vhost, cleanup):
        url = _native_url(router, user, vhost)
        self.admin = cleanup.enter_context(Admin(url, timeout=30))

    def ask(self, operation, path, **values):
        """An operation of the tree, or else a command of the entity."""
        if operation in ("describe", "list", "get", "create", "set", "delete"):
            return getattr(self.admin, operation)(path, **values)
        return self.admin.run(path, operation, **values)

    def send(self, to):
        self.publish("amq.default", to)

    def publish(self, exchange, key):
        assert self.ask("publish", f"/exchanges/{exchange}", key=key, body="x")["routed"]

    def get(self, queue):
        assert len(self.ask("take", f"/queues/{queue}", then="acknowledge")) == 1

    def browse(self, queue):
        assert len(self.ask("view", f"/queues/{queue}")) == 1

    def forms(self, queue):
        assert self.ask("forms", f"/queues/{queue}")

    def purge(self, queue):
        self.ask("purge", f"/queues/{queue}")

    def move(self, queue, to):
        assert self.ask("move", f"/queues/{queue}", to=to) == {"moved": 1}

    def limit(self, queue):
        self.ask("set", f"/queues/{queue}", max_length=5)

    def declare(self, queue, arguments=None):
        self.ask("create", f"/queues/{queue}", arguments=arguments or {})

    def declare_exchange(self, name, arguments=None):
        self.ask("create", f"/exchanges/{name}", arguments=arguments or {})

    def bind(self, source, queue, key="other", **more):
        self.ask("create", "/bindings", source=source, destination=queue, key=key, **more)

    bind_key = bind

    def bind_exchange(self, source, destination):
        self.bind(source, destination, to_exchange=True)

    def unbind(self, source, queue):
        self.ask("delete", f"/bindings/{source}>{queue}:k")

    def delete(self, queue):
        self.ask("delete", f"/queues/{queue}")

    def delete_exchange(self, name):
        self.ask("delete", f"/exchanges/{name}")

    def redirect(self, queue, exchange, key):
        self.ask("set", f"/queues/{queue}", dead_letter_exchange=exchange, dead_letter_key=key)

    def policy(self, pattern, definition):
        self.ask("create", "/policies/p", pattern=pattern, definition=definition)


def _raise(status, reason):
    raise (parleymq.AccessRefused if status == 401 else parleymq.ParleyError)(reason)


class Explorer(Tool):
    def __init__(self, router, user, vhost, cleanup):
        self.http, self.vhost = web.Http(web.http_url(router), ""), vhost
        answer = self.http("POST", "/explorer/login", {"user": user, "password": _secret(user)})
        self.session = {}
        if "result" in answer.value:
            cookie = answer.headers["Set-Cookie"].split(";")[0]
            self.session = {"Cookie": cookie, "X-Explorer-Proof": answer.value["result"]}

    def ask(self, operation, path, **values):
        if "password" in values and operation != "verifier":
            values["password"] = self.ask("verifier", "/", password=values["password"])
        if operation == "set":
            operation = "update"
        elif operation not in ("describe", "list", "get", "create", "delete", "verifier"):
            operation, values = "run", {"command": operation, "values": values}
        body = {"operation": operation, "path": path, "vhost": self.vhost, "values": values}
        answer = self.http("POST", "/explorer/ask", body, self.session).value
        if "result" not in answer:
            _raise(answer.get("status", 401), answer["reason"])
        return answer["result"]


class Api:
    def __init__(self, router, user, vhost, cleanup):
        self.http, self.vhost = (
            web.Http(web.http_url(router), user, _secret(user)),
            quote(vhost, ""),
        )

    def request(self, method, path, body=None):
        answer = self.http(method, path, body)
        if answer.status >= 300:
            _raise(answer.status, answer.value["reason"])
        return answer.value

    def on(self, method, kind, name, body=None):
        return self.request(method, f"/api/{kind}/{self.vhost}/{name}", body)

    def send(self, to):
        self.publish("amq.default", to)

    def publish(self, exchange, key):
        assert self.on("POST", "exchanges", f"{exchange}/publish", web.message(key))["routed"]

    def get(self, queue):
        assert len(self.on("POST", "queues", f"{queue}/get", web.TAKE)) == 1

    def purge(self, queue):
        self.on("DELETE", "queues", f"{queue}/contents")

    def declare(self, queue, arguments=None):
        self.on("PUT", "queues", queue, {"arguments": arguments or {}})

    def declare_exchange(self, name, arguments=None):
        self.on("PUT", "exchanges", name, {"type": "direct", "arguments": arguments or {}})

    def bind(self, source, queue, kind="q", key="other"):
        self.on("POST", "bindings", f"e/{source}/{kind}/{queue}", {"routing_key": key})

    def bind_key(self, source, queue, key):
        self.bind(source, queue, key=key)

    def bind_exchange(self, source, destination):
        self.bind(source, destination, "e")

    def unbind(self, source, queue):
        self.on("DELETE", "bindings", f"e/{source}/q/{queue}/k")

    def delete(self, queue):
        self.on("DELETE", "queues", queue)

    def delete_exchange(self, name):
        self.on("DELETE", "exchanges", name)

    def policy(self, pattern, definition):
        self.on("PUT", "policies", "p", {"pattern": pattern, "definition": definition})
