"""Password hashes that were imported from RabbitMQ.

Each is the base64 of four bytes of salt, followed by a digest of the salt and the password.
"""

import base64
import hashlib
import hmac
from typing import Final, Self

import attrs

from parleymq.stacks.model.errors import PreconditionFailed, Unsupported

_SALT_BYTES: Final = 4
_PREFIX: Final = "rabbit_password_hashing_"
_ALGORITHMS: Final = ("sha256", "sha512", "md5")
DEFAULT_ALGORITHM: Final = f"{_PREFIX}sha256"


@attrs.frozen(repr=False)
class ImportedHash:
    algorithm: str
    salt: bytes
    digest: bytes

    @classmethod
    def parse(cls, text: str, hashing_algorithm: str) -> Self:
        algorithm = hashing_algorithm.removeprefix(_PREFIX).lower()
        if algorithm not in _ALGORITHMS:
            raise Unsupported(f"the hashing algorithm {hashing_algorithm!r} is not supported")
        try:
            data = base64.b64decode(text, validate=True)
        except ValueError:
            raise PreconditionFailed("its password_hash is not base64") from None
        if len(data) != _SALT_BYTES + hashlib.new(algorithm).digest_size:
            raise PreconditionFailed(f"its password_hash is not a salted {algorithm} hash")
        return cls(algorithm, data[:_SALT_BYTES], data[_SALT_BYTES:])

    @classmethod
    def of(cls, password: str, salt: bytes, algorithm: str = "sha256") -> Self:
        return cls(algorithm, salt, hashlib.new(algorithm, salt + password.encode()).digest())

    def exported(self) -> dict[str, str]:
        text = base64.b64encode(self.salt + self.digest).decode()
        return {"password_hash": text, "hashing_algorithm": _PREFIX + self.algorithm}

    def accepts(self, password: str) -> bool:
        return hmac.compare_digest(self.of(password, self.salt, self.algorithm).digest, self.digest)

    def without_digest(self) -> Self:
        """Return what is kept once a verifier replaces it. The salt shows a repeated import."""
        return attrs.evolve(self, digest=b"")
