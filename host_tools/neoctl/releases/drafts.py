"""Metadata on its way from one maintainer to the next.

A draft holds terms, not TUF's files. Each signer makes the files from the terms, so nothing can be signed
that was not shown.
"""

from datetime import UTC, datetime
from typing import Annotated, Any, Final

import msgspec
from msgspec import Meta, Struct, structs
from nacl.signing import SigningKey
from securesystemslib.exceptions import UnverifiedSignatureError
from securesystemslib.signer import Signature
from tuf.api.metadata import Metadata, MetaFile, Role, Root, Signed, Snapshot, TargetFile, Targets, Timestamp

from agent_neo.identity.keys import Key
from agent_neo.runtime.limits import RELEASES_SIGNED_MAX
from agent_neo.update.metadata import OUR_FIELD, Maintainer, RootNotes, TargetsNotes, Team, read
from agent_neo.update.release import Release
from agent_neo.update.shelf import Documents
from agent_neo.update.trust import COUNT_MAX

SPEC_VERSION: Final = "1.0.31"  # fixed, or signers with different libraries would sign different bytes
NEW_ROOTS_MAX: Final = 8

_Version = Annotated[int, Meta(ge=1, le=COUNT_MAX)]
_Time = Annotated[int, Meta(ge=1000, le=2**44)]  # up to the year 2527


class Rotation(Struct, frozen=True, forbid_unknown_fields=True):
    """New roots, up to the terms' version. More than one only to join a fork with sides of unequal length."""

    count: Annotated[int, Meta(ge=1, le=NEW_ROOTS_MAX)]
    expires_ms: _Time
    outgoing: tuple[Team, ...]  # a threshold of each must sign
    rivals: tuple[Team, ...] = ()  # nodes that follow one of these come back if its threshold signs too


class Terms(Struct, frozen=True, forbid_unknown_fields=True):
    team: Team
    releases: Annotated[tuple[Release, ...], Meta(max_length=RELEASES_SIGNED_MAX)]
    notes: TargetsNotes
    targets_version: _Version
    targets_expire_ms: _Time
    timestamp_version: _Version
    timestamp_expires_ms: _Time
    rotation: Rotation | None = None

    def __post_init__(self) -> None:
        if len({release.cid for release in self.releases}) != len(self.releases):
            raise ValueError("a release is listed twice")
        if self.rotation and self.rotation.count >= self.notes.root_version:
            raise ValueError("it would replace the first root")

    @property
    def deciders(self) -> tuple[Team, ...]:
        """A threshold of each must sign."""
        return tuple(dict.fromkeys((*(self.rotation.outgoing if self.rotation else ()), self.team)))

    @property
    def rivals(self) -> tuple[Team, ...]:
        return self.rotation.rivals if self.rotation else ()

    @property
    def signers(self) -> dict[str, Maintainer]:
        """By DID, all whose signature is of use."""
        return {each.did: each for team in (*self.rivals, *self.deciders) for each in team.maintainers}

    @property
    def lone_signers(self) -> set[str]:
        """Those whose signature is enough by itself."""
        return set.intersection(*(team.dids if team.threshold == 1 else set() for team in self.deciders))

    def roots(self) -> list[Root]:
        if not self.rotation:
            return []
        last, expires_ms = self.notes.root_version, self.rotation.expires_ms
        versions = range(last - self.rotation.count + 1, last + 1)
        return [root_of(self.notes.fleet, self.team, version, expires_ms) for version in versions]

    def targets(self) -> Targets:
        files = {
            r.cid: TargetFile(r.size_bytes, {"cid": r.cid}, r.cid, {"custom": _plain(r)})
            for r in self.releases
        }
        notes = {OUR_FIELD: _plain(self.notes)}
        return Targets(self.targets_version, SPEC_VERSION, _date(self.targets_expire_ms), files, None, notes)


class Endorsement(Struct, frozen=True):
    """One signer's signatures, in hex."""

    roots: tuple[str, ...]
    targets: str  # empty from a maintainer who is leaving


class Draft(Struct, frozen=True):
    terms: Terms
    endorsements: dict[str, Endorsement] = {}  # by DID
    # They name the targets' hash, signatures included, so each signer makes them anew.
    snapshot: str = ""
    timestamp: str = ""

    def signed_by(self, key: Key) -> Draft:
        terms, is_staying = self.terms, key.did in self.terms.team.dids
        roots = tuple(_signature(key, root) for root in terms.roots())
        endorsement = Endorsement(roots, _signature(key, terms.targets()) if is_staying else "")
        draft = structs.replace(self, endorsements=self.endorsements | {key.did: endorsement})
        if not is_staying:
            return draft
        fresh = stamped(key, draft.documents().targets, terms.timestamp_version, terms.timestamp_expires_ms)
        return structs.replace(draft, snapshot=fresh.snapshot.decode(), timestamp=fresh.timestamp.decode())

    def is_signed_by(self, did: str) -> bool:
        """Whether that endorsement is of these very terms."""
        terms, given = self.terms, self.endorsements[did]
        files: list[Any] = [*terms.roots(), *([terms.targets()] if did in terms.team.dids else [])]
        try:
            key = terms.signers[did].key
            for file, signature in zip(files, filter(None, (*given.roots, given.targets)), strict=True):
                key.verify_signature(Signature(did, signature), Metadata(file).signed_bytes)
        except KeyError, ValueError, UnverifiedSignatureError:
            return False
        return len(given.roots) == len(terms.roots())

    def lacking(self, team: Team) -> int:
        return max(0, team.threshold - len(team.dids & self.endorsements.keys()))

    @property
    def is_complete(self) -> bool:
        return not any(map(self.lacking, self.terms.deciders))

    def documents(self) -> Documents:
        signers = sorted(self.endorsements.items())
        roots = (
            _file(root, {did: given.roots[index] for did, given in signers})
            for index, root in enumerate(self.terms.roots())
        )
        targets = _file(self.terms.targets(), {did: given.targets for did, given in signers if given.targets})
        return Documents(tuple(roots), self.timestamp.encode(), self.snapshot.encode(), targets)


def root_of(fleet: str, team: Team, version: int, expires_ms: int) -> Root:
    dids = sorted(team.dids)
    roles = {role.type: Role(dids, team.threshold) for role in (Root, Targets)}
    roles |= {role.type: Role(dids, 1) for role in (Snapshot, Timestamp)}
    keys: dict[str, Any] = {maintainer.did: maintainer.key for maintainer in team.maintainers}
    notes = {OUR_FIELD: _plain(RootNotes(fleet))}
    return Root(version, SPEC_VERSION, _date(expires_ms), keys, roles, False, notes)


def stamped(key: Key, targets: bytes, version: int, expires_ms: int) -> Documents:
    """One maintainer's word that these targets are the newest."""
    listed = {"targets.json": MetaFile.from_data(read(targets, Targets).version, targets, ["sha256"])}
    snapshot = signed_file(key, Snapshot(version, SPEC_VERSION, _date(expires_ms), listed))
    named = MetaFile.from_data(version, snapshot, ["sha256"])
    timestamp = signed_file(key, Timestamp(version, SPEC_VERSION, _date(expires_ms), named))
    return Documents((), timestamp, snapshot, targets)


def signed_file(key: Key, signed: Signed) -> bytes:
    return _file(signed, {key.did: _signature(key, signed)})


def _signature(key: Key, signed: Any) -> str:
    """Plain Ed25519, as TUF specifies. `Key.sign` would put a purpose first."""
    return SigningKey(key.seed).sign(Metadata(signed).signed_bytes).signature.hex()


def _file(signed: Any, signatures: dict[str, str]) -> bytes:
    return Metadata(signed, {did: Signature(did, each) for did, each in signatures.items()}).to_bytes()


def _plain(value: Struct) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))


def _date(time_ms: int) -> datetime:
    return datetime.fromtimestamp(time_ms // 1000, UTC)
