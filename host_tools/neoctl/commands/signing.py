"""`neoctl release sign`, and the maintainers' other commands. TUF is slow to import, so each does it late."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.update.release import Release
from agent_neo.update.vouching import day_of
from neoctl.options import FleetOption, JsonOption, OfflineOption, fleet_folder
from neoctl.printing import print_json, print_table, say, timestamp
from neoctl.releases.signed import warning_about
from neoctl.releases.store import ReleaseStore

app = typer.Typer()

KeyOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A maintainer's key. By default, the founder's.")
]
DraftOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write a draft for the maintainers to sign in turn.")
]
DraftArgument = Annotated[Path, typer.Argument(help="The file that --draft made.")]
_RELEASE_HELP = "Its name, version or CID, from `neoctl release list`."


@app.command()
def sign(
    release: Annotated[
        str | None, typer.Argument(help=f"{_RELEASE_HELP} By default, the last built.")
    ] = None,
    key: KeyOption = None,
    draft: DraftOption = None,
    offline: OfflineOption = False,
    fleet: FleetOption = None,
) -> None:
    """Sign a release, so that nodes may run it."""
    from neoctl.releases.desk import open_desk

    store = ReleaseStore(fleet_folder(fleet))
    built = next(reversed(store.releases()), None) if release is None else store.named(release)
    if built is None:
        called = "" if release is None else f" called {release!r}"
        raise BadInput(f"This host has built no release{called}. Run `neoctl release build`.")
    with open_desk(fleet, offline, key, draft) as desk:
        if desk.has_root and desk.changes.is_newest(built) and not warning_about(desk.trust):
            return say(f"{built.name} is already the newest signed release.")
        desk.make_first_root()
        terms = desk.changes.signing(built)
        number = terms.releases[-1].number
        return desk.enact(terms, f"Signed {built.name} as number {number}. Next, `neoctl rollout start`.")


@app.command()
def withdraw(
    release: Annotated[str, typer.Argument(help=_RELEASE_HELP)],
    key: KeyOption = None,
    draft: DraftOption = None,
    offline: OfflineOption = False,
    fleet: FleetOption = None,
) -> None:
    """Take back a release's signature. No more nodes install it; those that run it carry on."""
    from neoctl.releases.desk import open_desk

    with open_desk(fleet, offline, key, draft) as desk:
        named = [r for r in desk.trust.releases() if r.is_called(release)]
        if len(named) != 1:
            how_many = "Several signed releases are" if named else "No signed release is"
            raise BadInput(f"{how_many} called {release!r}. Give a name from `neoctl release list`.")
        desk.enact(desk.changes.withdrawing(named[0]), f"Withdrew {named[0].name}.")


@app.command()
def renew(
    key: KeyOption = None,
    draft: DraftOption = None,
    offline: OfflineOption = False,
    fleet: FleetOption = None,
) -> None:
    """Put off the day when the signed releases expire. Any one maintainer can."""
    from neoctl.releases.desk import open_desk

    with open_desk(fleet, offline, key, draft) as desk:
        desk.renew()


@app.command("list")
def list_releases(
    as_json: JsonOption = False, offline: OfflineOption = False, fleet: FleetOption = None
) -> None:
    """List the releases that are signed or were built here, and say when the signatures expire."""
    from neoctl.releases.desk import open_desk

    with open_desk(fleet, offline) as desk:
        trust, has_root = desk.trust, desk.has_root
    signed = {release.cid: release for release in trust.releases()}
    built = {release.cid: release for release in ReleaseStore(fleet_folder(fleet)).releases()}
    releases = (signed | built | signed).values()

    def report(release: Release) -> dict[str, Any]:
        standing = {"signed": release.cid in signed, "built_here": release.cid in built}
        return {"name": release.name, **msgspec.to_builtins(release), **standing}

    if as_json:
        expires = timestamp(trust.expires_ms) if trust.listings else None
        print_json({"releases": list(map(report, releases)), "expires": expires})
    else:
        print_table(
            ("NUMBER", "RELEASE", "PLATFORM", "BYTES", "SIGNED", "BUILT HERE"),
            (
                (
                    r.number or None,
                    r.name,
                    r.platform,
                    f"{r.size_bytes:,}",
                    *("yes" if r.cid in known else "no" for known in (signed, built)),
                )
                for r in releases
            ),
        )
    if warning := warning_about(trust) or (has_root and trust.obstacle):
        say(warning)
    elif trust.listings and not as_json:
        say(f"The signatures expire on {day_of(trust.expires_ms)}.")


@app.command()
def maintainers(
    as_json: JsonOption = False, offline: OfflineOption = False, fleet: FleetOption = None
) -> None:
    """List those who sign releases, and say how many must."""
    from neoctl.releases.desk import open_desk

    with open_desk(fleet, offline) as desk:
        changes = desk.changes
    team, root, founder = changes.team, changes.roots[-1], changes.offer.founder
    if as_json:
        print_json({**msgspec.to_builtins(team), "root_version": root.version, "fleet": founder})
    else:
        print_table(("MAINTAINER", "DID"), map(msgspec.structs.astuple, team.maintainers))
        size = f"{team.threshold} of {len(team.maintainers)}"
        say(f"{size} must sign, by root {root.version} of the fleet founded by {founder}.")
    for rival in changes.rivals:
        say(f"Another root {rival.version} names other maintainers. `neoctl release appoint` joins the two.")


@app.command()
def keygen(
    file: Annotated[Path, typer.Argument(help="Where to keep it.")], as_json: JsonOption = False
) -> None:
    """Make a maintainer's key, and print its DID. Needs no fleet."""
    from neoctl.releases.signers import make_key

    did = make_key(file).did
    print_json({"did": did}) if as_json else print(did)
    say(f"Keep {file} and its passphrase to yourself. Give the DID to whoever runs `neoctl release appoint`.")


@app.command()
def appoint(
    team: Annotated[
        list[str], typer.Argument(metavar="NAME[=DID]...", help="The whole team. One who stays needs no DID.")
    ],
    threshold: Annotated[int | None, typer.Option(help="How many must sign. By default, a majority.")] = None,
    key: KeyOption = None,
    draft: DraftOption = None,
    offline: OfflineOption = False,
    fleet: FleetOption = None,
) -> None:
    """Change the maintainers, their keys or their threshold. Enough of the old and of the new must sign.

    Example: neoctl release appoint owner ana=did:key:z6Mk... ben=did:key:z6Mk... --draft team.json
    """
    from neoctl.releases.desk import open_desk
    from neoctl.releases.signers import team_from

    with open_desk(fleet, offline, key, draft) as desk:
        chosen = team_from(team, threshold, desk.maintainers())
        if chosen.threshold == len(chosen.maintainers) > 1:
            say("All of them must sign, so one lost key would end updates for good. Consider one more.")
        desk.make_first_root()
        size = f"{chosen.threshold} of {len(chosen.maintainers)}"
        desk.enact(desk.changes.appointing(chosen), f"From now on, {size} must sign.")


@app.command()
def review(draft: DraftArgument, as_json: JsonOption = False, fleet: FleetOption = None) -> None:
    """Show what signing a draft would mean, and compare it with your own builds. Needs no fleet."""
    from neoctl.releases.draft_files import draft_report, load_draft, next_step, show_draft

    found, store = load_draft(draft), ReleaseStore(fleet_folder(fleet))
    if as_json:
        print_json(draft_report(found, store))
    else:
        show_draft(found, store)
        say(next_step(found, draft))


@app.command()
def cosign(draft: DraftArgument, key: KeyOption = None, fleet: FleetOption = None) -> None:
    """Show a draft, and add your signature to it. Needs no fleet and no network."""
    from neoctl.releases.draft_files import load_draft, next_step, save_draft, show_draft
    from neoctl.releases.signers import Signer

    found, folder = load_draft(draft), fleet_folder(fleet)
    show_draft(found, ReleaseStore(folder))
    say("Giving your passphrase signs all of this.")
    signed = found.signed_by(Signer(key, folder, found.terms.notes.fleet).key_among(found.terms.signers))
    save_draft(draft, signed)
    say(f"Signed. {next_step(signed, draft)}")


@app.command()
def publish(draft: DraftArgument, offline: OfflineOption = False, fleet: FleetOption = None) -> None:
    """Give the fleet a draft that enough maintainers have signed. Needs no key."""
    from neoctl.releases.desk import open_desk
    from neoctl.releases.draft_files import load_draft, next_step

    found = load_draft(draft)
    if not found.is_complete:
        raise NeoError(f"{draft} cannot be published yet. {next_step(found, draft)}")
    with open_desk(fleet, offline) as desk:
        desk.publish(found)
    say("Published. `neoctl release list` shows what nodes may now run.")
