"""mDNS on this machine's networks, over IPv4. zeroconf takes megabytes, so import this only to use it."""

import logging
import socket
from collections.abc import Callable, Collection
from ipaddress import IPv4Address, IPv4Interface

import psutil
from zeroconf import (
    DNSAddress,
    DNSOutgoing,
    DNSQuestion,
    DNSService,
    RecordUpdate,
    RecordUpdateListener,
    ServiceInfo,
    Zeroconf,
)
from zeroconf.asyncio import AsyncZeroconf

from agent_neo.mesh.settings import Address
from agent_neo.runtime.limits import ADDRESSES_A_NODE_MAX

SERVICE = "_agent-neo._tcp.local."

_QUERY, _PTR, _SRV, _INTERNET = 0, 12, 33, 1  # RFC 1035 and 2782


def local_networks() -> list[IPv4Interface]:
    """Our addresses on the networks that carry multicast. A modem or a tunnel has no neighbours to find."""
    found, states = [], psutil.net_if_stats()
    for name, addresses in psutil.net_if_addrs().items():
        if name in states and states[name].isup:
            flags = (states[name].flags or "multicast").split(",")  # Windows gives none
            if "multicast" in flags and "pointopoint" not in flags:
                ours = (one for one in addresses if one.family == socket.AF_INET and one.netmask)
                found += [IPv4Interface(f"{one.address}/{one.netmask}") for one in ours]
    return sorted(network for network in found if not network.is_loopback)


class Mdns(RecordUpdateListener):
    """It asks only when told to. zeroconf's browser would keep every record fresh, for ever."""

    def __init__(self, networks: list[IPv4Interface], heard: Callable[[str, Address], None]) -> None:
        super().__init__()
        logging.getLogger("zeroconf").setLevel(logging.ERROR)  # it logs a traceback when an address goes away
        self._networks = networks
        self._heard = heard
        self._responder = AsyncZeroconf([str(network.ip) for network in networks])

    async def start(self) -> None:
        await self._responder.zeroconf.async_wait_for_start()
        self._responder.zeroconf.async_add_listener(self, None)

    async def announce(self, alias: str, port: int) -> None:
        addresses = [network.ip.packed for network in self._networks]
        service = ServiceInfo(
            SERVICE, f"{alias}.{SERVICE}", port, server=f"{alias}.local.", addresses=addresses
        )
        # No probing for the name: it comes from a key, and what holds it can only be our own stale record.
        await (await self._responder.async_register_service(service, cooperating_responders=True))

    def ask_everyone(self, *, in_private: bool) -> None:
        """Private answers come at once, but may go to another program on this machine."""
        question = DNSQuestion(SERVICE, _PTR, _INTERNET)
        question.unicast = in_private
        self._send([question])

    def ask_for(self, aliases: Collection[str]) -> None:
        self._send([DNSQuestion(f"{alias}.{SERVICE}", _SRV, _INTERNET) for alias in aliases])

    async def close(self) -> None:
        await self._responder.async_close()

    def async_update_records(self, zc: Zeroconf, now: float, records: list[RecordUpdate]) -> None:
        """zeroconf calls this with the records of one packet."""
        live = [update.new for update in records if not update.new.is_expired(now)]
        hosts: dict[str, list[IPv4Address]] = {}
        for record in live:
            if isinstance(record, DNSAddress) and len(record.address) == 4:
                hosts.setdefault(record.key, []).append(IPv4Address(record.address))
        for record in live:
            if isinstance(record, DNSService) and record.key.endswith(f".{SERVICE}") and record.port:
                near = list(filter(self._is_near, hosts.get(record.server_key, ())))
                for host in near[:ADDRESSES_A_NODE_MAX]:
                    self._heard(record.key.partition(".")[0], Address(str(host), record.port))

    def _is_near(self, host: IPv4Address) -> bool:
        """Anyone can announce anything, and must not be able to send us dialing the internet."""
        return any(host in network.network for network in self._networks)

    def _send(self, questions: list[DNSQuestion]) -> None:
        query = DNSOutgoing(_QUERY)
        for question in questions:
            query.add_question(question)
        self._responder.zeroconf.async_send(query)
