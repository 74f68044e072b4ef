"""WebSocket clients, and a bridge that puts any TCP client on a WebSocket."""

import contextlib
import socket
import socketserver
import threading

import websocket

from parleymq.swiftlets.web.swiftlet import WebSwiftlet


def http_port(router):
    return router.kernel.get(WebSwiftlet).address[1]


def open_websocket(port, opened=None, path="/ws", **options):
    """Connect to the path on loopback, over `opened` if a socket is given."""
    opened = opened or socket.create_connection(("127.0.0.1", port), 30)
    url = f"ws://127.0.0.1:{port}{path}"
    try:
        return websocket.create_connection(url, 30, socket=opened, **options)
    except BaseException:
        opened.close()
        raise


@contextlib.contextmanager
def bridge(port, **options):
    """Yield a TCP port whose connections are carried to the router as WebSockets."""

    class Carrier(socketserver.BaseRequestHandler):
        def handle(self):
            carrier = open_websocket(port, **options)
            down = threading.Thread(target=self.pass_down, args=(carrier,))
            down.start()
            with contextlib.suppress(OSError, websocket.WebSocketException):
                while data := self.request.recv(65536):
                    carrier.send_binary(data)
                carrier.send_close()
            down.join()
            carrier.shutdown()

        def pass_down(self, carrier):
            with contextlib.suppress(OSError, websocket.WebSocketException):
                while data := carrier.recv():
                    self.request.sendall(data.encode() if isinstance(data, str) else data)
            with contextlib.suppress(OSError):
                self.request.shutdown(socket.SHUT_RDWR)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Carrier) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
