"""A card that finds itself in another board. Two boards with one key would fork its logs.

Such a node writes no record. It joins the mesh as a guest, the way a host does, so that it displaces
nobody, says what it is, and hears if the owner confirms that it has replaced the other.
"""

from typing import Annotated

from msgspec import Meta

from agent_neo.feature import Services
from agent_neo.housekeeping.restored import is_restored
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.membership import Member
from agent_neo.ledger.settings import SERIAL, SERIAL_PATTERN, Settings
from agent_neo.mesh.signal import Message, Peer, did_of_peer


class Clash(Message, frozen=True):
    kind = "node.clash"

    serial: Annotated[str, Meta(pattern=SERIAL_PATTERN)]


def is_clone(ledger: Ledger, settings: Settings, node: Member, serial: str | None) -> bool:
    claimed = settings.get(SERIAL, node)
    return bool(serial and claimed) and serial != claimed and not is_restored(ledger.folder)


def explain_clash(name: str, serial: str) -> str:
    return (
        f"a copy of {name}'s card is in the board with serial {serial}, and records nothing. If that board "
        f"replaces the old one, run `neoctl config set serial {serial} --node {name}`; if not, enroll it anew"
    )


def be_a_guest(services: Services, serial: str) -> None:
    mesh, told = services.mesh, set[Peer]()

    def introduce() -> None:
        nonlocal told
        for peer in mesh.neighbours.keys() - told:
            mesh.send(peer, Clash(serial))
        told = set(mesh.neighbours)

    mesh.replication.takes_journals = False
    mesh.watchers.append(introduce)


class Clashes:
    """The clones among our neighbours."""

    def __init__(self, services: Services) -> None:
        self._mesh = services.mesh
        self._serials: dict[Peer, str] = {}
        self._mesh.on(Clash, self._on_clash, from_other_owners=True)

    def current(self) -> list[tuple[str, str]]:
        """The node's DID, and the serial of the board that has a copy of its card."""
        self._serials = {peer: s for peer, s in self._serials.items() if peer in self._mesh.neighbours}
        return sorted((did_of_peer(peer), serial) for peer, serial in self._serials.items())

    def _on_clash(self, peer: Peer, clash: Clash) -> None:
        self._serials[peer] = clash.serial
        self._mesh.changed()
