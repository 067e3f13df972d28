"""Tells systemd that the event loop still turns, as in sd_notify(3). Outside systemd it does nothing."""

import logging
import socket
from collections.abc import MutableMapping
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import asyncio

log = logging.getLogger(__name__)


class Watchdog:
    def __init__(self, environment: MutableMapping[str, str]) -> None:
        # Taken out, or a child such as Mosquitto would report in our name.
        address = environment.pop("NOTIFY_SOCKET", "")
        limit_us = environment.pop("WATCHDOG_USEC", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self.every_s = int(limit_us) / 2e6 if limit_us.isdecimal() and int(limit_us) else None

    def ready(self) -> None:
        self._send(b"READY=1")

    def allow(self, limit_s: int) -> None:
        """A new limit, in place of the unit's."""
        if self.every_s:
            self._send(b"WATCHDOG_USEC=%d" % (limit_s * 10**6))

    def pat(self) -> None:
        if self.every_s:
            self._send(b"WATCHDOG=1")

    async def feed(self, stopping: asyncio.Event) -> None:
        """On the loop and not in a thread, since a hung loop is what systemd must notice."""
        import asyncio  # the launcher has no loop, and stays smaller without it

        if not self._address:
            return
        self.ready()
        while not stopping.is_set():
            self.pat()
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), self.every_s)
        self._send(b"STOPPING=1")

    def _send(self, state: bytes) -> None:
        if not self._address:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
                systemd.sendto(state, socket.MSG_DONTWAIT, self._address)
        except OSError as error:
            log.warning("systemd did not get %s: %s", state.decode(), error)
