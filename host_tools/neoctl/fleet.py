"""A fleet's folder on a host: this host's key, its replica of the ledger, and perhaps an owner's key."""

import difflib
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from agent_neo.catalogue import KINDS
from agent_neo.identity.credentials import Credentials, is_members, mend_credentials
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.membership import Member
from agent_neo.ledger.settings import Settings
from agent_neo.runtime.clock import SystemClock
from agent_neo.runtime.errors import BadInput, NeoError
from neoctl.options import fleet_folder
from neoctl.printing import say


@dataclass(frozen=True)
class Fleet:
    credentials: Credentials
    ledger: Ledger
    settings: Settings

    @property
    def folder(self) -> Path:
        return self.credentials.folder

    @property
    def me(self) -> Member:
        return self.ledger.membership.members[self.credentials.key.did]

    @property
    def owner(self) -> Member:
        return self.ledger.membership.members[self.me.owner]

    def own_nodes(self) -> list[Member]:
        return [node for node in self.ledger.membership.nodes() if node.owner == self.me.owner]

    def member(self, name: str) -> Member:
        """By name or DID. Two owners may have chosen one name; ours then comes first."""
        members = list(self.ledger.membership.members.values())
        named = [member for member in members if name == member.did or name.lower() == member.name]
        active = [member for member in named if not member.revoked]
        found = [member for member in active if member.owner == self.me.owner] or active
        if len(found) == 1:
            return found[0]
        if found:
            raise BadInput(f"Several members are called {name}. Give its DID, from `neoctl members`.")
        if named:
            raise BadInput(f"{name} has been revoked. Enroll it anew to use it.")
        nearest = difflib.get_close_matches(name.lower(), [m.name for m in members if not m.revoked], n=1)
        hint = f"Did you mean {nearest[0]}?" if nearest else "`neoctl members` lists them all."
        raise BadInput(f"The fleet has no member called {name!r}. {hint}")

    def own_node(self, name: str) -> Member:
        node = self.member(name)
        if node.role != "node":
            raise BadInput(f"{name} is {'an' if node.role == 'owner' else 'a'} {node.role}, not a node.")
        if node.owner != self.me.owner:
            raise NeoError(f"{name} belongs to {self.ledger.membership.name_of(node.owner)}. Ask its owner.")
        return node


def load_credentials(folder: Path) -> Credentials:
    if not is_members(folder):
        raise BadInput(f"There is no fleet in {folder}. Make one with `neoctl init`, or give --fleet DIR.")
    for incident in mend_credentials(folder):
        say(incident)
    return Credentials.load(folder)


def open_ledger(credentials: Credentials, *, writable: bool = True) -> Ledger:
    if not writable:
        return Ledger(credentials.folder, credentials.founder, SystemClock(), writable=False)
    lock = FileLock(credentials.folder / "ledger.lock", mode=0o600, poll_interval=0.002)
    return Ledger(credentials.folder, credentials.founder, SystemClock(), lock=lock)


@contextmanager
def open_fleet(given: Path | None, *, offline: bool = False) -> Iterator[Fleet]:
    """An `offline` command stores nothing from the nodes, and so can do with a read-only folder."""
    folder = fleet_folder(given)
    is_read_only = is_members(folder) and not os.access(folder, os.W_OK)
    if is_read_only and not offline:
        raise NeoError(f"{folder} is read-only. Make it writable, or only read it, with --offline.")
    credentials = Credentials.load(folder) if is_read_only else load_credentials(folder)
    # Asked of the folder, not its ledger: a running node's ledger must not even be opened for writing.
    if credentials.role != "host":
        raise BadInput(f"{credentials.folder} is a node's folder. Give the fleet's folder instead.")
    with closing(open_ledger(credentials, writable=not is_read_only)) as ledger:
        credentials.require_enrolment(ledger.membership.members)
        settings = Settings()
        ledger.attach(settings, kinds=KINDS)
        yield Fleet(credentials, ledger, settings)
