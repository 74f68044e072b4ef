import contextlib
import random
import socket

# The range ends below 32768. Linux gives the ports from there on to outgoing connections, so it
# could give one away before the program has bound it.
_PORTS = range(16_000, 32_000)


def free_ports(count):
    """Return distinct ports that were free a moment ago, for programs that cannot take port 0."""
    ports, chance = [], random.SystemRandom()
    with contextlib.ExitStack() as sockets:
        while len(ports) < count:
            port = chance.choice(_PORTS)
            with contextlib.suppress(OSError):
                sockets.enter_context(socket.create_server(("127.0.0.1", port)))
                ports.append(port)
    return ports
