"""A disk in memory that knows what was synced, and can lose the rest as a power cut does."""

import errno
import math
import os
import secrets

from parleymq.swiftlets.store.disk import Disk

SECTOR_BYTES = 64


class File:
    def __init__(self, content):
        self.content = bytearray(content)
        self.durable = bytes(content)
        self.written_from = math.inf
        """The least offset that was written since the last sync."""

    def lose_power(self, random):
        """Any sector that was not synced may be old, new or noise, and the size in between."""
        old, new = self.durable, self.content
        size = random.randint(*sorted((len(old), len(new))))
        size = random.choice([size, len(old), len(new)])
        left = bytearray(old.ljust(size, b"\0")[:size])
        holes = random.choice([0, 0.05, 0.5])
        kept = min(self.written_from, len(old))
        for at in range(kept // SECTOR_BYTES * SECTOR_BYTES, min(size, len(new)), SECTOR_BYTES):
            start, end = max(at, kept), min(at + SECTOR_BYTES, size, len(new))
            if random.random() >= holes:
                left[start:end] = new[start:end]
            elif random.random() < 0.3:
                left[start:end] = random.randbytes(end - start)
        self.content, self.durable, self.written_from = left, bytes(left), math.inf


class MemoryDisk(Disk):
    def __init__(self, capacity=2**40):
        super().__init__("data")
        self.capacity = capacity
        self.files = {}
        self.ballast = 0
        self.written = 0
        self.token = ""
        self.failing = set()
        """The names of the calls that fail with EIO."""
        self._open = []

    def used(self):
        return sum(len(file.content) for file in self.files.values())

    def lose_power(self, random):
        self.revoke_boot_token()
        for file in self.files.values():
            if file.content != file.durable:
                file.lose_power(random)

    def lock(self):
        pass

    def new_boot_token(self):
        self.token = secrets.token_hex(8)
        return self.token

    def has_boot_token(self, token):
        return token == self.token

    def revoke_boot_token(self):
        self.token = ""

    def names(self):
        return list(self.files)

    def size(self, name):
        return len(self._file(name).content)

    def read(self, name, offset, size):
        self._may_fail("read")
        return bytes(self._file(name).content[offset : offset + size])

    def create(self, name, content):
        self._may_fail("create")
        self._need(len(content))
        self.files[name] = File(content)

    def overwrite(self, name, content):
        self._need(len(content))
        file = self.files.setdefault(name, File(b""))
        file.content, file.written_from = bytearray(content), 0

    def reuse(self, spare, name, front):
        self._may_fail("create")
        self.files[name] = File(front + self.files.pop(spare).durable[len(front) :])

    def rename(self, name, new_name):
        self._may_fail("remove")
        self.files[new_name] = self.files.pop(name)

    def replace(self, name, new_name, front, sync):
        file = self.files[new_name] = self.files.pop(name, File(b""))
        self._need(len(front) - len(file.content))
        file.content[: len(front)], file.written_from = front, 0
        if sync:
            file.durable, file.written_from = bytes(file.content), math.inf

    def has_hard_links(self, name):
        return False

    def open(self, name):
        self._open.append(self.files[name])
        return len(self._open) - 1

    def close(self, file):
        self._open[file] = None

    def write(self, file, data, offset):
        self._may_fail("write")
        content = self._open[file].content
        assert offset <= len(content), "the log has no holes"
        fitting = data[: len(content) - offset + self.space()[0]]
        content[offset : offset + len(fitting)] = fitting
        self._open[file].written_from = min(self._open[file].written_from, offset)
        self.written += len(fitting)
        if len(fitting) < len(data):
            raise _error(errno.ENOSPC)

    def write_parts(self, file, parts, offset):
        self.write(file, b"".join(parts), offset)

    def sync(self, file):
        self._may_fail("sync")
        self._open[file].durable = bytes(self._open[file].content)
        self._open[file].written_from = math.inf

    def truncate(self, file, size):
        del self._open[file].content[size:]

    def remove(self, name):
        self._may_fail("remove")
        self._file(name)
        del self.files[name]

    def space(self):
        return max(0, self.capacity - self.used() - self.ballast), self.capacity

    def hold_ballast(self, size):
        self._need(size - self.ballast)
        self.ballast = size

    def drop_ballast(self):
        self.ballast = 0

    def _file(self, name):
        if name not in self.files:
            raise _error(errno.ENOENT)
        return self.files[name]

    def _need(self, size):
        if size > self.space()[0]:
            raise _error(errno.ENOSPC)

    def _may_fail(self, call):
        if call in self.failing:
            raise _error(errno.EIO)


def _error(number):
    return OSError(number, os.strerror(number))
