"""How each side is set up on a grid, and what runs on each of its nodes."""

import json
import secrets
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from agent_neo.hardware.simulated import set_simulated
from agent_neo.identity.credentials import Credentials
from agent_neo.ledger.settings import Setting
from agent_neo.mesh.settings import ADDRESS, BROKER, PEERS
from agent_neo.metabolism.settings import BOARD
from benchmarks.mesh.grid import Grid, address_of
from benchmarks.mesh.nodes import mqtt
from benchmarks.mesh.nodes.neo import STATE
from benchmarks.processes import Command
from neoctl import enrolment
from neoctl.fleet import open_fleet

ZENOH_PORT = 7447
ZENOH_LEASE_S = 30  # about when we give up a silent link; its default of 10 s costs it bytes and links
# By default it closes a link on which a sample has waited 5 s, as one may behind a few lost packets.
_ZENOH_BLOCKING = {"block": {"wait_before_close": 120_000_000}}

_BROKER = f"""\
user root
listener {mqtt.PORT} 0.0.0.0
allow_anonymous true
sys_interval 0
max_queued_messages 0
"""
_PERSISTENCE = """\
persistence true
persistence_location {folder}/
autosave_interval 5
"""
_BRIDGE = f"""\
connection from{{node}}
address {{address}}:{mqtt.PORT}
remote_clientid from{{node}}
topic m/+ both 1
cleansession false
notifications false
keepalive_interval {mqtt.KEEPALIVE_S}
restart_timeout {mqtt.RETRY_S[0]} {mqtt.RETRY_S[1]}
"""


@dataclass(frozen=True)
class Side:
    name: str
    program: str  # a module of `nodes`
    set_up: Callable[[Grid, Sequence[Path]], None]
    has_broker: bool = False  # one that its program does not start

    def commands(self, grid: Grid, node: int, folder: Path) -> list[Command]:
        broker: list[Command] = [["mosquitto", "-c", folder / "mosquitto.conf"]] if self.has_broker else []
        module = f"benchmarks.mesh.nodes.{self.program}"
        return [*broker, [sys.executable, "-m", module, folder, str(grid), str(node)]]


def _enroll(grid: Grid, folders: Sequence[Path]) -> None:
    host = folders[0].parent / "host"
    owner = enrolment.found_fleet(host, "owner", secrets.token_urlsafe())
    with open_fleet(host) as fleet:
        for node, folder in enumerate(folders):
            settings: dict[Setting[Any], str] = {
                BOARD: "simulated",
                BROKER: "mosquitto",
                ADDRESS: address_of(node),
                PEERS: ",".join(folders[other].name for other in grid.neighbours(node)),
            }
            enrolment.enroll_machine(fleet, owner, "node", folder.name, folder / STATE, settings)
            set_simulated(folder / STATE, battery_pct=90)
        for folder in folders:
            enrolment.brief(fleet, Credentials.load(folder / STATE))


def _configure_zenoh(
    grid: Grid, folders: Sequence[Path], *, compresses: bool = False, lease_s: int = ZENOH_LEASE_S
) -> None:
    for node, folder in enumerate(folders):
        dialled = [other for other in grid.neighbours(node) if other > node]
        configuration = {
            "mode": "router",
            "listen": {"endpoints": [f"tcp/{address_of(node)}:{ZENOH_PORT}"]},
            "connect": {"endpoints": [f"tcp/{address_of(other)}:{ZENOH_PORT}" for other in dialled]},
            "scouting": {"multicast": {"enabled": False}, "gossip": {"enabled": False}},
            "timestamping": {"enabled": False},  # recovery goes by sequence numbers
            "queries_default_timeout": 120_000,
            "transport": {
                "shared_memory": {"enabled": False},  # it would go round the wire
                "unicast": {"compression": {"enabled": compresses}},
                "link": {"tx": {"lease": 1000 * lease_s, "queue": {"congestion_control": _ZENOH_BLOCKING}}},
            },
        }
        (folder / "zenoh.json").write_text(json.dumps(configuration))


def _configure_bridges(grid: Grid, folders: Sequence[Path]) -> None:
    for node, folder in enumerate(folders):
        bridges = [_BRIDGE.format(node=f"{a}to{b}", address=address_of(b)) for a, b in grid.tree if a == node]
        sections = [_BROKER, _PERSISTENCE.format(folder=folder), *bridges]
        (folder / "mosquitto.conf").write_text("".join(sections))


def _configure_brokers(grid: Grid, folders: Sequence[Path]) -> None:
    for folder in folders:
        (folder / "mosquitto.conf").write_text(_BROKER)


NEO = Side("Agent Neo", "neo", _enroll)
ZENOH = Side("Zenoh", "zenoh_router", _configure_zenoh)
BRIDGES = Side("Bridges", "bridged", _configure_bridges, has_broker=True)
FLOOD = Side("Flood", "flood", _configure_brokers, has_broker=True)
SIDES = {"neo": NEO, "zenoh": ZENOH, "bridges": BRIDGES, "flood": FLOOD}

COMPRESSING_ZENOH = Side("Zenoh, compressing", ZENOH.program, partial(_configure_zenoh, compresses=True))
HASTY_ZENOH = Side("Zenoh, default lease", ZENOH.program, partial(_configure_zenoh, lease_s=10))
