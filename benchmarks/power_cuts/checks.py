"""Starts a member on what a cut left, and holds it to its promises."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from agent_neo.blobs.cid import is_cid
from agent_neo.identity.credentials import Credentials, is_members, mend_credentials
from agent_neo.identity.keystore import load_owner_key
from agent_neo.ledger.record import Record, Ref
from agent_neo.ledger.settings import SERIAL, SettingChanged
from agent_neo.ledger.verify import describe_missing, verify_ledger
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.errors import NeoError
from benchmarks.power_cuts.member import (
    NODE,
    OWNER,
    Member,
    Reading,
    Tally,
    certificates,
    enrolment,
    records_of,
    refs_in,
)


@dataclass
class Findings:
    lost: int = 0  # acknowledged records
    faults: list[str] = field(default_factory=list)


def restart(member: Member) -> Findings:
    """It carries on as a node would, so that the power can be cut again."""
    findings = Findings()
    try:
        findings.faults += _files(member)
        member.start()
        if member.promises.destroyed:  # a cut alone must never call for the audit
            member.audit()
        held, promises = records_of(member.ledger), member.promises
        noted = {
            log: member.ledger.store.notes.get("dropped", log) for log in {r.log for r in promises.pruned}
        }
        excused = promises.destroyed | (promises.pruned & refs_in(noted))
        lost = [r for r, data in promises.acknowledged.items() if held.get(r) != data and r not in excused]
        if lost:
            findings.lost = len(lost)
            findings.faults.append(f"{len(lost)} acknowledged records were lost, such as {lost[0]}")
        findings.faults += _ledger(member, held)
        member.acknowledge(held)  # a node that has started tells its peers of all that it holds
        findings.faults += _carry_on(member)
    except Exception as error:
        findings.faults.append(f"it raised {error!r}")
    return findings


def _files(member: Member) -> Iterator[str]:
    promises = member.promises
    if promises.has_identity or is_members(member.folder):
        yield from mend_credentials(member.folder)  # a cut alone must never call for the spare
        found = Credentials.load(member.folder)
        if (found.key.did, found.chain_file.read_bytes(), found.root_file.read_bytes()) != (
            NODE.did,
            *certificates(),
        ):
            yield "the key or certificates have changed"
    if not any(_opens(member, passphrase) for passphrase in promises.passphrases):
        yield "the owner's key was lost"
    for cid, data in promises.blobs.items():
        if member.blobs.read(cid) != data:
            yield f"the blob {cid} has changed"
    for path in member.blobs.files():
        if is_cid(path.name) and member.blobs.block(path.name) is None:
            yield f"the block {path.name} is there in part"


def _opens(member: Member, passphrase: str | None) -> bool:
    if passphrase is None:
        return not member.owner_key_file.exists()
    with suppress(NeoError):
        return load_owner_key(member.owner_key_file, passphrase).seed == OWNER.seed
    return False


def _ledger(member: Member, held: dict[Ref, bytes]) -> Iterator[str]:
    ledger, promises = member.ledger, member.promises
    if invented := held.items() - promises.written:
        yield f"{len(invented)} records appeared that were never written"
    expected = describe_missing(ledger) if refs_in(ledger.store.missing()) <= promises.destroyed else []
    yield from (problem for problem in verify_ledger(ledger).problems if problem not in expected)

    fresh, records = Tally(), {ref: decode(data, Record) for ref, data in held.items()}
    ledger.attach(fresh)
    if sorted(fresh.fed) != sorted(ref for ref in records if records[ref].kind == Reading.kind):
        yield "a fresh fold was not fed each reading once"
    if sorted(member.tally.fed) != sorted({*fresh.fed, *promises.pruned}):
        yield "the fold from a checkpoint differs from a fresh one"

    changes = [decode(r.body, SettingChanged) for r in records.values() if r.kind == SettingChanged.kind]
    if changes:
        latest = max(changes, key=lambda change: change.version).value
        if member.settings.get(SERIAL, ledger.membership.members[NODE.did]) != latest:
            yield "a setting is not as it was last set"


def _carry_on(member: Member) -> Iterator[str]:
    if NODE.did not in member.ledger.membership.members:
        member.receive(enrolment())
    batch = member.append()
    if encode(member.ledger.record(Ref(batch.log, batch.last_seq))) != batch.records[-1]:
        yield "a new record cannot be read back"
    if member.signed_twice:
        yield f"{member.signed_twice[0]} was signed again, differently"
    if (blob := member.promises.blob_under_way) is not None:
        member.put_blob(blob)
