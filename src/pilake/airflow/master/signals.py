"""What the API server tells the scheduler. Both are forks of the launcher, so they share what is made here."""

import mmap
import os
import select
import struct
import time
from contextlib import suppress


class ApiSignals:
    """It holds no lock, so either side may be killed at any moment."""

    def __init__(self) -> None:
        self._changes = os.eventfd(0, os.EFD_NONBLOCK)
        self._serving_since = mmap.mmap(-1, 8)

    def announce_change(self) -> None:
        os.eventfd_write(self._changes, 1)

    def wait_for_change(self, seconds: float) -> bool:
        """Whether a change was announced since the last call, or is within this time."""
        select.select([self._changes], [], [], seconds)
        with suppress(BlockingIOError):
            return bool(os.eventfd_read(self._changes))
        return False

    def set_serving(self, serving: bool) -> None:
        self._serving_since[:] = struct.pack("d", time.monotonic() if serving else 0)

    def seconds_serving(self) -> float:
        """For how long the API server has answered without a break."""
        (since,) = struct.unpack("d", self._serving_since)
        return float(time.monotonic() - since) if since else 0


api_signals = ApiSignals()
