import contextlib
import socket


def free_ports(count):
    """Different ports that were free a moment ago, for programs that cannot take port 0."""
    with contextlib.ExitStack() as sockets:
        held = [sockets.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]
