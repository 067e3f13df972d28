"""The files by which a host or node proves who it is, and the TLS contexts made from them."""

import ssl
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec import Struct, json

from agent_neo.identity.keys import Key
from agent_neo.identity.keystore import load_key, save_key
from agent_neo.runtime.aside import set_aside
from agent_neo.runtime.durable import read_json, write_file, write_json
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.guarded import load_state, save_state

MEMBER_FILE = "member.json"
MEMBER_VERSION = 1

_FILES = ("key.pem", "chain.pem", "root.pem", MEMBER_FILE)
_SPARE = Path("spare", "identity")

Machine = Literal["host", "node"]


class _MemberFile(Struct):
    founder: str
    role: Machine


@dataclass(frozen=True)
class Credentials:
    folder: Path
    founder: str  # the fleet's root of trust, and so its identifier
    role: Machine
    key: Key

    @classmethod
    def load(cls, folder: Path) -> Credentials:
        try:
            stored = read_json(folder / MEMBER_FILE, MEMBER_VERSION, _MemberFile)
            return cls(folder, stored.founder, stored.role, load_key(folder / "key.pem"))
        except NeoError:
            if damage := describe_damaged_credentials(folder):
                raise NeoError(" ".join(damage)) from None
            raise

    def save(self, chain: bytes, root: bytes) -> None:
        save_key(self.key_file, self.key)
        write_file(self.chain_file, chain)
        write_file(self.root_file, root)
        # Last: this file is what makes the folder a member's.
        write_json(self.folder / MEMBER_FILE, MEMBER_VERSION, _MemberFile(self.founder, self.role))
        save_state(self.folder / _SPARE, {name: (self.folder / name).read_bytes() for name in _FILES})

    def require_enrolment(self, members: Container[str]) -> None:
        if self.key.did not in members:
            raise NeoError(
                f"The ledger in {self.folder} has lost this {self.role}'s enrolment. "
                "Restore it from a backup, or for a node, run `neoctl rebuild` on a host."
            )

    @property
    def key_file(self) -> Path:
        return self.folder / "key.pem"

    @property
    def chain_file(self) -> Path:
        return self.folder / "chain.pem"

    @property
    def root_file(self) -> Path:
        return self.folder / "root.pem"

    def tls(self, *, server: bool) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname = False  # addresses change in the field; the DID is what gets checked
        context.verify_mode = ssl.CERT_REQUIRED
        try:
            context.load_verify_locations(self.root_file)
            context.load_cert_chain(self.chain_file, self.key_file)
        except OSError as error:
            raise NeoError(
                f"The key or certificates in {self.folder} are unusable ({error}). "
                "Restore them, or enroll anew."
            ) from None
        return context


def is_members(folder: Path) -> bool:
    return (folder / MEMBER_FILE).is_file() or (folder / _SPARE).is_file()


def founder_of(folder: Path) -> str:
    """For a reader, which needs no key and may not mend the folder."""
    if spare := _spare(folder).get(MEMBER_FILE):
        return json.decode(spare, type=_MemberFile).founder
    return read_json(folder / MEMBER_FILE, MEMBER_VERSION, _MemberFile).founder


def mend_credentials(folder: Path) -> list[str]:
    """Returns what was done."""
    incidents = []
    for path, found, spare in _damaged(folder):
        if found:
            set_aside(folder, path.name, found)
        write_file(path, spare)
        incidents.append(f"{path} was damaged, and has been put back from its spare copy.")
    return incidents


def describe_damaged_credentials(folder: Path) -> list[str]:
    return [
        f"{path} is {'damaged' if path.exists() else 'missing'}. Starting neod, or on a host "
        "`neoctl ledger repair`, puts it back from its spare copy."
        for path, _, _ in _damaged(folder)
    ]


def _damaged(folder: Path) -> Iterator[tuple[Path, bytes, bytes]]:
    """Each with what it holds and should hold. They never change, so any unlike its spare is damaged."""
    spare = _spare(folder)
    for name in filter(spare.__contains__, _FILES):
        path = folder / name
        if (found := path.read_bytes() if path.exists() else b"") != spare[name]:
            yield path, found, spare[name]


def _spare(folder: Path) -> dict[str, bytes]:
    return load_state(folder / _SPARE, dict[str, bytes]) or {}
