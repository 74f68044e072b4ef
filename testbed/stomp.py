"""A frame-level STOMP client, which shares no code with the router's stack."""

import collections
import itertools
import socket

Frame = collections.namedtuple("Frame", "command headers body")


def encode(command, headers=None, body=b"", **more):
    """Nothing is escaped. An underscore in a keyword stands for a hyphen."""
    headers = (headers or {}) | {name.replace("_", "-"): value for name, value in more.items()}
    lines = "".join(f"{name}:{value}\n" for name, value in headers.items())
    return f"{command}\n{lines}\n".encode() + body + b"\0"


class Peer:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), 30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.file = self.socket.makefile("rb")
        self._waiting = collections.deque()
        self._receipts = itertools.count(1)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.file.close()
        self.socket.close()

    def send(self, *frame, **headers):
        self.socket.sendall(encode(*frame, **headers))

    def call(self, *frame, **headers):
        """Send a frame and wait for its receipt. Messages that come first are kept for `next`."""
        receipt = str(next(self._receipts))
        self.send(*frame, **headers, receipt=receipt)
        while (answer := self.read()).command == "MESSAGE":
            self._waiting.append(answer)
        assert (answer.command, answer.headers.get("receipt-id")) == ("RECEIPT", receipt), answer

    def next(self, command="MESSAGE"):
        frame = self._waiting.popleft() if self._waiting else self.read()
        assert frame.command == command, frame
        return frame

    def error(self):
        """Return the message of the ERROR, which must be the connection's last frame."""
        frame = self.next("ERROR")
        assert self.read().command == ""
        return frame.headers["message"].replace(r"\c", ":")

    def read(self):
        """The end of the connection is a frame without a command. Headers keep their escapes."""
        while (command := self.file.readline()) == b"\n":
            pass
        headers = {}
        while line := self.file.readline().removesuffix(b"\n"):
            name, _, value = line.decode().partition(":")
            headers.setdefault(name, value)
        body = self.file.read(int(headers.get("content-length", 0)))
        body += b"".join(iter(lambda: self.file.read(1).strip(b"\0"), b""))
        return Frame(command.decode().strip(), headers, body)


def connect(port, version="1.2", **headers):
    peer = Peer(port)
    peer.send("CONNECT", accept_version=version, **headers)
    peer.connected = peer.next("CONNECTED").headers
    return peer
