"""Makes fleets and members: their keys, certificates, records and folders."""

import random
import re
import secrets
import socket
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from agent_neo.housekeeping.restored import mark_restored
from agent_neo.identity.certificates import machine_certificate, owner_certificate, root_certificate
from agent_neo.identity.credentials import Credentials, Machine
from agent_neo.identity.keys import Key
from agent_neo.identity.keystore import load_owner_key, save_owner_key
from agent_neo.ledger.checkpoints import fleet_batches
from agent_neo.ledger.membership import NAME_PATTERN, Enrolled, Member, Revoked
from agent_neo.ledger.settings import Setting
from agent_neo.mesh.settings import ADDRESS
from agent_neo.runtime.durable import write_file
from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.update.trust import hand_down_trust
from neoctl.fleet import Fleet, open_ledger
from neoctl.releases.store import STORE_FOLDER

OWNER_KEY = "owner-key.json"
OWNER_CERTIFICATE = "owner.pem"
LOCK = "enrolment.lock"
HIDDEN_REMARK = (
    "mDNS is off, so nothing will find it. Run `neoctl config set mdns true`, or give it an address."
)
TRIAL_PORTS = range(20000, 30000)  # below the ports that the kernel hands to outgoing connections


def checked_name(name: str, fleet: Fleet | None = None) -> str:
    name = name.lower()
    if not re.match(NAME_PATTERN, name):
        raise BadInput(f"{name[:60]!r} cannot be a name. Use up to 40 letters, digits and inner hyphens.")
    if fleet and any(m.name == name and not m.revoked for m in fleet.ledger.membership.members.values()):
        raise NeoError(f"The fleet already has a member called {name}. Choose another name, or revoke it.")
    return name


def require_unused(folder: Path) -> None:
    """Releases may be built before there is a fleet."""
    if folder.exists() and (not folder.is_dir() or any(p.name != STORE_FOLDER for p in folder.iterdir())):
        raise NeoError(
            f"{folder} is not an empty folder, and keys are never overwritten. Move it, or choose another."
        )


def host_name(owner: str) -> str:
    return f"{owner[:35].rstrip('-')}-host"


def unlock(fleet: Fleet, passphrase: Callable[[], str]) -> Key:
    if not (fleet.folder / OWNER_KEY).exists():
        raise NeoError("This needs the owner's key, which is not on this host. Use the host that has it.")
    return load_owner_key(fleet.folder / OWNER_KEY, passphrase())


def trial_address(fleet: Fleet, ports: range = TRIAL_PORTS) -> str:
    """A free port on loopback, for a node that runs on this computer."""
    addresses = (fleet.settings.get(ADDRESS, node) for node in fleet.ledger.membership.nodes())
    taken = {address.port for address in addresses if address}
    for port in random.sample(ports, 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            if port not in taken:
                return f"127.0.0.1:{port}"
    raise NeoError("No port on loopback is free. Give an address.")


def found_fleet(folder: Path, name: str, passphrase: str) -> Key:
    owner = Key.generate()
    host = _furnish_owner(folder, owner, passphrase, founder=owner, root=root_certificate(owner))
    with closing(open_ledger(host)) as ledger, ledger.transaction() as transaction:
        transaction.append(
            owner,
            Enrolled.of(owner, "owner", name, owner.did),
            Enrolled.of(host.key, "host", host_name(name), owner.did),
        )
    return owner


def enroll_owner(fleet: Fleet, founder: Key, name: str, folder: Path, passphrase: str) -> Key:
    owner = Key.generate()
    host = _furnish_owner(folder, owner, passphrase, founder, fleet.credentials.root_file.read_bytes())
    with fleet.ledger.transaction() as transaction:
        transaction.append(founder, Enrolled.of(owner, "owner", name, founder.did))
    with closing(open_ledger(host)) as ledger:
        ledger.take_fleet_logs(fleet_batches(fleet.ledger.store))
        with ledger.transaction() as transaction:
            transaction.append(owner, Enrolled.of(host.key, "host", host_name(name), owner.did))
        fleet.ledger.take_fleet_logs(fleet_batches(ledger.store))
    return owner


def enroll_machine(
    fleet: Fleet, owner: Key, role: Machine, name: str, folder: Path, settings: Mapping[Setting[Any], str]
) -> Key:
    salt = secrets.token_bytes(16) if role == "node" else b""
    key = _node_key(owner, salt) if salt else Key.generate()
    member = Member(key.did, role, name, owner.did)
    changes = [fleet.settings.change(setting, member, text) for setting, text in settings.items()]
    machine = _furnish_machine(fleet, owner, key, role, folder)
    with fleet.ledger.transaction() as transaction:
        transaction.append(owner, Enrolled.of(key, role, name, owner.did, salt))
        if changes:
            transaction.append(fleet.credentials.key, *changes)
    brief(fleet, machine)
    return machine.key


def change_settings(fleet: Fleet, node: Member, settings: Mapping[Setting[Any], str]) -> None:
    if changes := [fleet.settings.change(setting, node, text) for setting, text in settings.items()]:
        with fleet.ledger.transaction() as transaction:
            transaction.append(fleet.credentials.key, *changes)


def rebuild_node(fleet: Fleet, owner: Key, node: Member, folder: Path) -> None:
    """The folder of a node whose card is gone. Its peers give it back its journal."""
    key = _node_key(owner, node.salt)
    assert key.did == node.did
    mark_restored(folder)
    brief(fleet, _furnish_machine(fleet, owner, key, "node", folder))


def brief(fleet: Fleet, machine: Credentials) -> None:
    """Gives a machine that is not running the fleet's records."""
    with closing(open_ledger(machine)) as ledger:
        ledger.take_fleet_logs(fleet_batches(fleet.ledger.store))
    hand_down_trust(fleet.folder, machine.folder)


def check_revocable(fleet: Fleet, member: Member) -> None:
    founder = fleet.credentials.founder
    if member.did == founder:
        raise NeoError(f"{member.name} founded the fleet, and cannot be revoked.")
    if member.did in (fleet.me.did, fleet.me.owner):
        raise NeoError(f"Revoking {member.name} would lock this host out. Do it from another host.")
    if fleet.me.owner not in (founder, member.owner):
        raise NeoError(f"Only {member.name}'s owner or the fleet's founder can revoke it.")


def revocation(fleet: Fleet, member: Member) -> Revoked:
    members = fleet.ledger.membership.members.values()
    falling = {other.did for other in members if member.did in (other.did, other.owner)}
    return Revoked(member.did, tuple(h for h in fleet.ledger.accepted_heads() if h.log.author in falling))


def _furnish_owner(folder: Path, owner: Key, passphrase: str, founder: Key, root: bytes) -> Credentials:
    """A fleet folder with the owner's key, and a host key for every day."""
    certificate = owner_certificate(founder, owner.did)
    save_owner_key(folder / OWNER_KEY, owner, passphrase)
    write_file(folder / OWNER_CERTIFICATE, certificate)
    host = Credentials(folder, founder.did, "host", Key.generate())
    host.save(machine_certificate(owner, host.key.did) + certificate, root)
    return host


def _node_key(owner: Key, salt: bytes) -> Key:
    """Derived, so that no copy of a node's key need be kept."""
    return owner.derive(f"node {salt.hex()}")


def _furnish_machine(fleet: Fleet, owner: Key, key: Key, role: Machine, folder: Path) -> Credentials:
    machine = Credentials(folder, fleet.credentials.founder, role, key)
    chain = machine_certificate(owner, key.did) + (fleet.folder / OWNER_CERTIFICATE).read_bytes()
    machine.save(chain, fleet.credentials.root_file.read_bytes())
    return machine
