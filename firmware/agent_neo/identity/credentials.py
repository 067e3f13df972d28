"""The files by which a host or node proves who it is, and the TLS contexts made from them."""

import ssl
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from agent_neo.identity.keys import Key
from agent_neo.identity.keystore import load_key, save_key
from agent_neo.runtime.durable import read_json, write_file, write_json
from agent_neo.runtime.errors import Invalid, NeoError

MEMBER_FILE = "member.json"
MEMBER_VERSION = 1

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
    def load(cls, folder: Path) -> "Credentials":
        stored = read_json(folder / MEMBER_FILE, MEMBER_VERSION, _MemberFile)
        return cls(folder, stored.founder, stored.role, load_key(folder / "key.pem"))

    def save(self, chain: bytes, root: bytes) -> None:
        save_key(self.key_file, self.key)
        write_file(self.chain_file, chain)
        write_file(self.root_file, root)
        # Last: this file is what makes the folder a member's.
        write_json(self.folder / MEMBER_FILE, MEMBER_VERSION, _MemberFile(self.founder, self.role))

    def require_enrolment(self, members: Container[str]) -> None:
        if self.key.did not in members:
            raise NeoError(
                f"The ledger in {self.folder} has lost this {self.role}'s enrolment. "
                "Restore the folder from a copy, or enroll anew."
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


def peer_did(connection: ssl.SSLSocket | ssl.SSLObject) -> str:
    """The DID that the other end's verified certificate names."""
    certificate: Any = connection.getpeercert()
    for part in certificate["subject"]:
        for field, value in part:
            if field == "commonName":
                return str(value)
    raise Invalid("the peer's certificate names no DID")
