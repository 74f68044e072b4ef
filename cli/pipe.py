"""Learns when the program at the other end of stdout has read what was written."""

import errno
import fcntl
import mmap
import os
import select
import sys
import termios
import time


class WatchedPipe:
    """A pipe of one page is writable only when it is empty, so `poll` tells when it was read."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLOUT)
        # The pipe cannot shrink while it holds more than a page from an earlier program.
        while self._holds_bytes():
            self.wait_until_read()
            time.sleep(0.01)
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, mmap.PAGESIZE)

    def wait_until_read(self) -> None:
        ((_, events),) = self._poll.poll()
        if events & select.POLLERR and self._holds_bytes():
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))

    def _holds_bytes(self) -> bool:
        count = fcntl.ioctl(self._descriptor, termios.FIONREAD, bytes(4))
        return int.from_bytes(count, sys.byteorder) > 0
