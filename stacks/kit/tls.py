"""The TLS context of every outgoing connection, which verifies alike on every Python."""

import ssl


def client_context(
    authorities: str | None, certificate: str | None, key: str | None, prompt: bool = True
) -> ssl.SSLContext:
    """Trust the authorities in a file, or else the system's. It raises OSError or ValueError."""
    context = ssl.create_default_context(cafile=authorities or None)
    # Python 3.13 began to refuse what a plain `openssl req -x509` makes, for lack of an extension
    # that proves nothing, and to accept an intermediate authority without its root.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if certificate:
        context.load_cert_chain(certificate, key or None, None if prompt else no_passphrase)
    return context


def no_passphrase() -> str:
    """OpenSSL would otherwise ask on the terminal, and a router has nobody to answer."""
    raise ValueError("the key has a passphrase; remove it with `openssl pkey`")
