"""The real machine, on Linux and macOS."""

import os
import sys
import time
from functools import cached_property
from threading import Event
from typing import TYPE_CHECKING

from makegood.host.processes import current_boot
from makegood.host.users import user_name
from makegood.host.zone import find_zone
from makegood.model.attempt import Reading
from makegood.text import printable

if TYPE_CHECKING:
    from makegood.host.power import DarkWakes

ZONE_LIFE_SECONDS = 20.0
_TIME_ERROR = 5

if sys.platform == "darwin":
    _AWAKE, _UPTIME = time.CLOCK_UPTIME_RAW, time.CLOCK_MONOTONIC_RAW
else:
    _AWAKE, _UPTIME = time.CLOCK_MONOTONIC, time.CLOCK_BOOTTIME


def sleep(seconds: float) -> None:
    """In place of `time.sleep`, which fails where libfaketime is loaded."""
    Event().wait(seconds)


def monotonic() -> float:
    """Seconds, for the waits of threads that run beside the engine."""
    return time.monotonic()


class SystemHost:
    def __init__(self) -> None:
        self._boot_id, self._booted = current_boot()
        self._sudo_user = os.environ.get("SUDO_USER") or os.environ.get("DOAS_USER")
        self._zone = ""
        self._zone_read_at = 0.0

    def read(self) -> Reading:
        awake = time.clock_gettime_ns(_AWAKE) // 1000
        uptime = time.clock_gettime_ns(_UPTIME) // 1000
        return Reading(time.time_ns() // 1000, awake, uptime, self._boot_id, self._booted)

    def is_synchronised(self) -> bool:
        """The kernel is told so by systemd-timesyncd, ntpd, chrony with `rtcsync`, and timed."""
        import ctypes

        ask = getattr(ctypes.CDLL(None), "ntp_adjtime" if sys.platform == "darwin" else "adjtimex")
        # A `struct timex` of zeros asks for the clock's state, and changes nothing.
        return ask(ctypes.create_string_buffer(512)) not in (-1, _TIME_ERROR)

    def is_in_dark_wake(self) -> bool:
        return sys.platform == "darwin" and self._dark_wakes.is_on(self.read())

    @cached_property
    def _dark_wakes(self) -> "DarkWakes":
        from makegood.host.power import DarkWakes

        return DarkWakes()

    def zone(self) -> str:
        # Sleep counts towards its age, since a laptop often wakes in another zone.
        now = time.clock_gettime(_UPTIME)
        if not self._zone or now - self._zone_read_at >= ZONE_LIFE_SECONDS:
            self._zone, self._zone_read_at = find_zone(self._zone), now
        return self._zone

    def name(self) -> str:
        return os.uname().nodename

    def user(self) -> str:
        return user_name(os.geteuid())

    def sudo_user(self) -> str | None:
        name = self._sudo_user
        return printable(name[:100]) if name and name != self.user() else None
