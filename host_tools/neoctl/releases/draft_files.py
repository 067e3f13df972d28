"""A draft as a file, and as it is shown to whoever is asked to sign it."""

import json
from pathlib import Path
from typing import Any, Final

import msgspec
from msgspec import structs

from agent_neo.runtime.durable import write_json
from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.runtime.limits import METADATA_BYTES_MAX
from agent_neo.update.metadata import Team
from agent_neo.update.release import Release
from agent_neo.update.vouching import day_of
from neoctl.printing import count_of, plain, print_table
from neoctl.releases.drafts import Draft
from neoctl.releases.store import ReleaseStore

DRAFT_VERSION: Final = 1
DRAFT_BYTES_MAX: Final = 4 * METADATA_BYTES_MAX


def save_draft(path: Path, draft: Draft) -> None:
    write_json(path, DRAFT_VERSION, draft)


def load_draft(path: Path) -> Draft:
    """Mail and editors may have changed its line ends or its encoding. Its signatures are checked."""
    if not path.exists():
        raise BadInput(f"There is no file {path}. Give the one that --draft made.")
    if not path.is_file() or path.stat().st_size > DRAFT_BYTES_MAX:
        raise BadInput(f"{path} is not a draft. Give the file that --draft made.")
    try:
        document = json.loads(path.read_bytes())
        if (version := msgspec.convert(document, dict).get("version", DRAFT_VERSION)) != DRAFT_VERSION:
            raise BadInput(f"{path} has format version {version}. Upgrade Agent Neo to read it.")
        draft = msgspec.convert(document, Draft)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not a draft ({error}). Give the file that --draft made.") from None
    if not all(map(draft.is_signed_by, draft.endorsements)):
        raise NeoError(f"{path} has been changed since it was signed. Do not use it; ask for a new draft.")
    return draft


def next_step(draft: Draft, path: Path) -> str:
    wanted = [
        f"{count_of(lacking, 'more signature')} from {_names(team, draft)}"
        for team in draft.terms.deciders
        if (lacking := draft.lacking(team))
    ]
    if wanted:
        return f"It needs {', and '.join(wanted)}. Each runs `neoctl release cosign {path} --key FILE`."
    return f"It has enough signatures. On a host of the fleet, run `neoctl release publish {path}`."


def _names(team: Team, draft: Draft) -> str:
    return " or ".join(each.name for each in team.maintainers if each.did not in draft.endorsements)


def draft_report(draft: Draft, store: ReleaseStore) -> dict[str, Any]:
    built = store.releases()
    return {
        **msgspec.to_builtins(draft.terms),
        "own_builds": {release.cid: _compared(release, built) for release in draft.terms.releases},
        "signed_by": list(draft.endorsements),
        "complete": draft.is_complete,
    }


def show_draft(draft: Draft, store: ReleaseStore) -> None:
    terms, built = draft.terms, store.releases()
    print(plain(f"For the fleet founded by {terms.notes.fleet}"))
    print(
        f"List {terms.targets_version} under root {terms.notes.root_version}, "
        f"with releases numbered up to {terms.notes.last_number}. "
        f"It expires on {day_of(terms.timestamp_expires_ms)}, "
        f"and one maintainer can renew it until {day_of(terms.targets_expire_ms)}.\n"
    )
    rows = [(r, "may run", _compared(r, built)) for r in terms.releases]
    rows += [(release, "WITHDRAWN", "-") for release in terms.notes.withdrawn]
    print_table(
        ("NUMBER", "RELEASE", "PLATFORM", "FILES", "BYTES", "STANDING", "YOUR BUILD", "CID"),
        ((r.number, r.name, r.platform, r.file_count, r.size_bytes, *rest, r.cid) for r, *rest in rows),
    )
    size = f"{terms.team.threshold} of {len(terms.team.maintainers)}"
    if terms.rotation:
        print(f"\nA NEW ROOT, until {day_of(terms.rotation.expires_ms)}: any {size} below decide what runs.")
    else:
        print(f"\nThe maintainers do not change, and {size} must sign.")
    # The team is signed, but who is called outgoing is only the drafter's word. So nobody is marked as new.
    print_table(
        ("MAINTAINER", "STANDING", "SIGNED", "DID"),
        (
            (
                each.name,
                "in" if did in terms.team.dids else "out",
                "yes" if did in draft.endorsements else "no",
                did,
            )
            for did, each in terms.signers.items()
        ),
    )


def _compared(release: Release, built: list[Release]) -> str:
    if structs.replace(release, number=0) in built:
        return "same"
    has_namesake = any((own.version, own.platform) == (release.version, release.platform) for own in built)
    return "DIFFERS" if has_namesake else "none"
