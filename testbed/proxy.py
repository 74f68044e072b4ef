"""This TCP proxy on loopback records what passes, and stalls or cuts connections on request."""

import contextlib
import math
import socket
import threading
import time

UP, DOWN = "up", "down"


class Conversation:
    """This class holds one connection's bytes: `up` went to the server, `down` to the client."""

    def __init__(self, client, server):
        self.chunks = []
        self.sockets = (client, server)
        self.ended = threading.Event()

    @property
    def up(self):
        return self._sent(UP)

    @property
    def down(self):
        return self._sent(DOWN)

    def cut(self):
        for end in self.sockets:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.ended.set()

    def _sent(self, direction):
        return b"".join(data for way, data in self.chunks if way == direction)


class Proxy:
    """A proxy forwards its `port` to `target_port`, which may be changed at any time.

    With `record=False` it keeps no bytes, which suits long runs.
    """

    def __init__(self, target_port, record=True):
        self.target_port = target_port
        self.conversations = []
        self.refusing = False
        self.bytes_per_second = math.inf
        """Each direction of each connection is slowed to about this rate."""
        self._record = record
        self._lock = threading.Lock()
        self._budget = {UP: math.inf, DOWN: math.inf}
        self._flowing = {UP: threading.Event(), DOWN: threading.Event()}
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.resume()
        self._accepting = _start(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    @property
    def url(self):
        return f"smqp://127.0.0.1:{self.port}"

    @property
    def amqp_url(self):
        return f"amqp://guest:guest@127.0.0.1:{self.port}"

    def cut(self):
        """Break every connection now. New ones are accepted, unless `refusing` is set."""
        for conversation in list(self.conversations):
            conversation.cut()

    def cut_after(self, count, direction=UP):
        """Pass exactly `count` more bytes in that direction, then cut the connection they are on.

        Only that one connection is cut, and the limit is then lifted.
        """
        with self._lock:
            self._budget[direction] = count

    def stall(self, *directions):
        """Hold bytes back without closing anything; both ways unless one is given."""
        for direction in directions or (UP, DOWN):
            self._flowing[direction].clear()

    def resume(self):
        for flowing in self._flowing.values():
            flowing.set()

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._accepting.join()
        self._listener.close()
        self.cut()
        self.resume()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                _start(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        with client, contextlib.suppress(OSError):
            if self.refusing:
                return
            with socket.create_connection(("127.0.0.1", self.target_port)) as server:
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                conversation = Conversation(client, server)
                self.conversations.append(conversation)
                answers = _start(self._pump, conversation, server, client, DOWN)
                self._pump(conversation, client, server, UP)
                answers.join()
                conversation.ended.set()

    def _pump(self, conversation, source, sink, direction):
        try:
            while True:
                data = source.recv(2**16)
                self._flowing[direction].wait()
                if not data:
                    sink.shutdown(socket.SHUT_WR)
                    return
                data, is_last = self._spend(direction, data)
                if self._record:
                    conversation.chunks.append((direction, data))
                sink.sendall(data)
                if self.bytes_per_second < math.inf:
                    time.sleep(len(data) / self.bytes_per_second)
                if is_last:
                    break
        except OSError:
            self._flowing[direction].wait()
        conversation.cut()

    def _spend(self, direction, data):
        with self._lock:
            left = self._budget[direction]
            if len(data) < left:
                self._budget[direction] -= len(data)
                return data, False
            self._budget[direction] = math.inf
            return data[:left], True


def _start(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
