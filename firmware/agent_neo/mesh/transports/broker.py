"""Keeps a node's own broker running as its settings say, and keeps revoked members out of it."""

import asyncio
import errno
import logging
from typing import Protocol

from agent_neo.identity.credentials import Credentials
from agent_neo.mesh.mesh import Mesh
from agent_neo.mesh.settings import ADDRESS, BROKER, Address
from agent_neo.mesh.transports.direct import Direct
from agent_neo.mesh.transports.mosquitto import Mosquitto, find_mosquitto
from agent_neo.runtime.errors import NeoError

log = logging.getLogger(__name__)

START_TIMEOUT_S = 10.0


class Broker(Protocol):
    name: str

    @property
    def failure(self) -> str | None: ...
    async def start(self, host: str, port: int, revoked: list[str]) -> None: ...
    def shut_out(self, revoked: list[str]) -> None: ...
    async def stop(self) -> None: ...


class BrokerKeeper:
    def __init__(self, credentials: Credentials, mesh: Mesh, direct: Direct) -> None:
        self._direct = direct
        self._credentials = credentials
        self._mesh = mesh
        self._broker: Broker | None = None
        self._running_as: tuple[Address | None, str] | None = None
        self._shut_out: list[str] = []
        self._changing = asyncio.Lock()

    async def ensure(self) -> None:
        """Starts the broker, or restarts it if it died or its settings changed."""
        async with self._changing:  # the first periodic call may come while the broker is still starting
            await self._ensure()

    async def _ensure(self) -> None:
        address, choice = wanted = (self._mesh.setting(ADDRESS), self._mesh.setting(BROKER))
        if wanted == self._running_as and (address is None or self._direct.is_listening):
            return self.apply_revocations()
        await self.stop()
        if address:
            self._broker = self._choose(choice)
            try:
                await self._start(self._broker, address)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
                    raise NeoError(f"The broker's settings cannot be written: {error.strerror}.") from None
                raise NeoError(
                    f"The broker cannot listen on port {address.port}: {error.strerror or error}. "
                    "Free the port, or change the node's `address`."
                ) from None
            log.info("Listening for %s with the %s broker", address, self._broker.name)
        self._running_as = wanted
        return None

    def apply_revocations(self) -> None:
        if self._broker and self._running_as and self._shut_out != (revoked := self._revoked()):
            self._broker.shut_out(revoked)
            self._shut_out = revoked

    async def stop(self) -> None:
        broker, self._broker, self._running_as = self._broker, None, None
        if broker:
            await broker.stop()

    def _revoked(self) -> list[str]:
        return sorted(did for did, member in self._mesh.membership.members.items() if member.revoked)

    def _choose(self, choice: str) -> Broker:
        if choice == "mosquitto" or (choice == "auto" and find_mosquitto()):
            return Mosquitto(self._credentials)
        from agent_neo.mesh.transports.embedded import EmbeddedBroker  # not worth its memory when unused

        return EmbeddedBroker(self._credentials)

    async def _start(self, broker: Broker, address: Address) -> None:
        if address.is_loopback:
            bind = home = "127.0.0.1" if address.host == "localhost" else address.host
        else:  # the address may be a name, or a router's, so it is not ours to bind
            bind, home = ("::", "::1") if ":" in address.host else ("0.0.0.0", "127.0.0.1")
        self._shut_out = self._revoked()
        await broker.start(bind, address.port, self._shut_out)
        async with asyncio.timeout(START_TIMEOUT_S):
            while not broker.failure:
                await asyncio.sleep(0.02)
                try:
                    return await self._direct.listen(Address(home, address.port))
                except ConnectionRefusedError:
                    continue
                except OSError:
                    raise OSError("something else answers there") from None
        raise OSError(broker.failure)
