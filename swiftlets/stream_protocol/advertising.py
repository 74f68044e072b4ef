"""Clients make further connections to the address that they are told. This chooses it."""

import contextlib
from pathlib import Path

from parleymq.stacks.model.ports.wire import Wire
from parleymq.swiftlets.net.connection import Connection
from parleymq.swiftlets.net.swiftlet import NetSwiftlet


class AdvertisedAddress:
    """What is not set is taken from the connection, since that address has been seen to work."""

    def __init__(self, net: NetSwiftlet, host: str, port: int) -> None:
        self._net = net
        self._host = host
        self._port = port
        self._tls: object = None
        self._certified: list[str] = []

    def of(self, wire: Wire) -> tuple[str, int]:
        assert isinstance(wire, Connection)
        host, port = (wire.addresses()[0] or self._net.address)[:2]
        host = host.removeprefix("::ffff:")
        if wire.encrypted and (names := self._certified_names()) and host not in names:
            # The client will check the certificate against what it is told.
            host = "localhost" if wire.loopback and "localhost" in names else names[0]
        return self._host or host, self._port or port

    def _certified_names(self) -> list[str]:
        watched = self._net.tls
        if watched is not None and watched.value is not self._tls:
            self._tls = watched.value
            with contextlib.suppress(OSError, ValueError):
                self._certified = _names_in(Path(self._net.settings.tls_certificate).read_bytes())
        return self._certified


def _names_in(pem: bytes) -> list[str]:
    """Return the certificate's host names without wildcards, and then its addresses."""
    from cryptography import x509

    extensions = x509.load_pem_x509_certificates(pem)[0].extensions
    try:
        names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return []
    hosts = [name for name in names.get_values_for_type(x509.DNSName) if "*" not in name]
    return [*hosts, *map(str, names.get_values_for_type(x509.IPAddress))]
