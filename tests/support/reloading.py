"""Certificates and secrets, replaced as the tools that renew them do."""

import datetime
import itertools
import os

from parleymq.swiftlets.kernel.reloader import Reloader
from parleymq.swiftlets.kernel.turn import Turn
from tests.support.store_rig import SteppedClock


class _IdleReloader(Reloader):
    def __init__(self):
        self._clock = SteppedClock()
        super().__init__(Turn(self._clock), None)

    def reload(self):
        super().reload()
        while self._clock.step():
            pass


def idle_reloader():
    """Return a reloader that never polls, and whose `reload` has ended when it returns."""
    return _IdleReloader()


def issue(authority, name="127.0.0.1", days=(-1, 89), **subject):
    """Return the files of a new certificate. `days` are its first and last, from now."""
    begins, ends = (datetime.datetime.now(datetime.UTC) + datetime.timedelta(n) for n in days)
    issued = authority.issue_cert(name, not_before=begins, not_after=ends, **subject)
    chain = b"".join(pem.bytes() for pem in issued.cert_chain_pems)
    return {"tls.crt": chain, "tls.key": issued.private_key_pem.bytes()}


class Volume:
    """A Secret as the kubelet mounts it: each file is a link through `..data`, which is swapped."""

    def __init__(self, folder, files):
        self.folder = folder
        self._files = {}
        self._numbers = itertools.count()
        self.update(files)

    def __truediv__(self, name):
        return self.folder / name

    def update(self, files):
        self._files |= files
        version = self.folder / f"..{next(self._numbers)}"
        version.mkdir(parents=True)
        for name, content in self._files.items():
            (version / name).write_bytes(content)
            (version / name).chmod(0o440)
            if not (self / name).is_symlink():
                (self / name).symlink_to(f"..data/{name}")
        (self / "..new").symlink_to(version.name)
        os.replace(self / "..new", self / "..data")
