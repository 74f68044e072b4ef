"""The PROXY protocol, versions 1 and 2, in which a load balancer names the client that it carries.

Section numbers are those of HAProxy's `proxy-protocol.txt`. Only the header is taken from the
socket, so TLS or any other protocol can follow it.
"""

import asyncio
import ipaddress
import re
import socket
import struct
from collections.abc import Sequence
from typing import Final

Address = tuple[str, int]

_TEXT: Final = b"PROXY "
_BINARY: Final = b"\r\n\r\n\x00\r\nQUIT\n"
_MAX_LINE_BYTES: Final = 107
_LINE: Final = re.compile(
    rb"PROXY (?:UNKNOWN(?: .*)?|TCP([46]) (\S+) (\S+) (\d{1,5}) (\d{1,5}))\r\n"
)
_FIXED: Final = struct.Struct("!12xBBH")
_LOCAL: Final = 0x20
_PROXY: Final = 0x21
_TCP: Final = {0x11: struct.Struct("!4s4xH2x"), 0x21: struct.Struct("!16s16xH2x")}
_RETRY_SECONDS: Final = 0.01

UNLISTED: Final = "it sends a PROXY header, but is not in net.trusted_proxies"


class BadHeader(ConnectionError):
    def __init__(self, problem: str) -> None:
        super().__init__(f"its PROXY header {problem}")


class TrustedProxies:
    def __init__(self, networks: Sequence[str]) -> None:
        """Raises ValueError for what is neither an address nor a network."""
        self._networks = [ipaddress.ip_network(each) for each in networks]

    def include(self, host: str) -> bool:
        return bool(self._networks) and any(_unmapped(host) in each for each in self._networks)


def begins_with_header(data: bytes) -> bool:
    return data.startswith((_TEXT, _BINARY[:5]))


async def peek(accepted: socket.socket, size: int) -> bytes:
    """Wait for input, and return some without taking it. It is empty if the peer has closed."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(accepted.fileno(), readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(accepted.fileno())
    return accepted.recv(size, socket.MSG_PEEK)


async def read_client(accepted: socket.socket) -> Address | None:
    """Take any header from a new non-blocking socket, and return the client that it names."""
    while start := await peek(accepted, len(_BINARY)):
        if start.startswith(_TEXT):
            return _parse_line(await _take(accepted, _MAX_LINE_BYTES, b"\n"))
        if start == _BINARY:
            command, family, length = _FIXED.unpack(await _take(accepted, _FIXED.size))
            if command not in (_LOCAL, _PROXY):
                raise BadHeader(f"has the unknown version and command {command:#x}")
            block = await _take(accepted, length)
            return _parse_block(family, block) if command == _PROXY else None
        if not _TEXT.startswith(start) and not _BINARY.startswith(start):
            break
        # The socket stays readable, so there is no event to wait for.
        await asyncio.sleep(_RETRY_SECONDS)
    return None


async def _take(accepted: socket.socket, size: int, end: bytes = b"") -> bytes:
    """Take that many bytes, or fewer up to the byte `end`."""
    taken = bytearray()
    while len(taken) < size and not (end and taken.endswith(end)):
        if not (piece := await peek(accepted, size - len(taken))):
            raise BadHeader("is cut short")
        taken += accepted.recv(piece.index(end) + 1 if end and end in piece else len(piece))
    return bytes(taken)


def _parse_line(line: bytes) -> Address | None:
    """Section 2.1."""
    found = _LINE.fullmatch(line)
    if found and not found[1]:
        return None
    try:
        if found and max(int(found[4]), int(found[5])) < 2**16 and b"%" not in line:
            kind = ipaddress.IPv4Address if found[1] == b"4" else ipaddress.IPv6Address
            client, _ = kind(found[2].decode()), kind(found[3].decode())
            return str(_unmapped(str(client))), int(found[4])
    except ValueError:
        pass
    raise BadHeader(f"is not valid: {line!r}")


def _parse_block(family: int, block: bytes) -> Address | None:
    """Section 2.2. Extensions after the addresses are skipped, and so are Unix sockets' names."""
    if family >> 4 > 3 or family & 0xF > 2:
        raise BadHeader(f"has the unknown family {family:#x}")
    if family not in _TCP:
        return None
    if len(block) < _TCP[family].size:
        raise BadHeader("is too short for its addresses")
    packed, port = _TCP[family].unpack_from(block)
    return str(_unmapped(packed)), port


def _unmapped(host: str | bytes) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.ip_address(host)
    return getattr(address, "ipv4_mapped", None) or address
