"""The mesh's settings."""

import re
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from agent_neo.ledger.membership import Member
from agent_neo.ledger.settings import Setting, choice, names, number, switch
from agent_neo.runtime.limits import CLUSTER_SERVERS_MAX

DEFAULT_PORT = 8883

_LABEL = r"\w[\w-]{0,62}"
_ADDRESS = re.compile(
    rf"(?:\[([0-9A-Fa-f:.]{{2,45}})\]|({_LABEL}(?:\.{_LABEL}){{0,7}}))(?::([0-9]{{1,5}}))?", re.ASCII
)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return self.host in ("localhost", "::1") or re.fullmatch(r"127(\.\d+){3}", self.host) is not None

    @property
    def is_auto(self) -> bool:
        """Whichever the network hands out, so that only mDNS can tell it."""
        return self.host == "auto"


def _address(text: str) -> Address | None:
    if not text:
        return None
    found = _ADDRESS.fullmatch(text)
    if found and 0 < (port := int(found[3] or DEFAULT_PORT)) < 65536:
        with suppress(ValueError):
            return Address(str(IPv6Address(found[1])) if found[1] else _name_or_ipv4(found[2]), port)
    raise ValueError("HOST or HOST:PORT, such as 192.168.4.7:8883, or auto or auto:PORT")


def _name_or_ipv4(host: str) -> str:
    """No name ends in a number. The resolver would take a mistyped 192.168.4 for 192.168.0.4."""
    return str(IPv4Address(host)) if host.rpartition(".")[2].isdigit() else host.lower()


def _servers(text: str) -> tuple[Address, ...]:
    with suppress(ValueError):
        servers = tuple(dict.fromkeys(filter(None, map(_address, text.replace(",", " ").split()))))
        if len(servers) <= CLUSTER_SERVERS_MAX and not any(server.is_auto for server in servers):
            return servers
    raise ValueError(f"up to {CLUSTER_SERVERS_MAX} of HOST or HOST:PORT, separated by commas")


def _extra(text: str) -> tuple[str, float]:
    found = re.fullmatch(r"([0-9]{4}-(?:0[1-9]|1[0-2])) ([0-9]{1,9}(?:\.[0-9]{1,6})?)", text)
    if text and not found:
        raise ValueError("a month and a number, such as 2027-03 50")
    return (found[1], float(found[2])) if found else ("", 0)


ADDRESS = Setting(
    "address",
    "",
    _address,
    "Where others reach the node. auto: wherever mDNS finds it. Empty: it only dials out.",
    one_node_only=True,
)
MDNS = Setting("mdns", "true", switch, "Announce the node, and look for others, on the local network.")
CLUSTER = Setting("cluster", "", _servers, "The servers of a broker cluster to dial and be dialled through.")
PEERS = Setting("peers", "", names, "The only nodes that this one dials. Empty: any.")
BROKER = Setting(
    "broker",
    "auto",
    choice(lambda: ("auto", "mosquitto", "embedded")),
    "The node's MQTT broker. auto: Mosquitto where installed.",
)
KEEP_ALL = Setting("keep_all", "false", switch, "Keep a copy of every journal of this owner.")

METERED = Setting(
    "metered", "", names, "The members to which its links are paid for by the byte; also `cluster` or `all`."
)
METERED_MB = Setting("metered_mb", "20", number(0.1, 1e6), "What its metered links may carry in a month.")
METERED_EXTRA_MB = Setting(
    "metered_extra_mb",
    "",
    _extra,
    "A month, and the megabytes of anything approved for it.",
    one_node_only=True,
)

MESH_SETTINGS = (ADDRESS, MDNS, CLUSTER, PEERS, BROKER, KEEP_ALL, METERED, METERED_MB, METERED_EXTRA_MB)


def names_link(metered: tuple[str, ...], peer: Member | None, via: str) -> bool:
    return "all" in metered or via in metered or (peer is not None and peer.name in metered)
