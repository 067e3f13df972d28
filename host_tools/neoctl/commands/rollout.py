"""`neoctl rollout`."""

import asyncio
from typing import Annotated

import typer

from agent_neo.metabolism.schedule import parse_length_s
from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.update.records import SPAN_S_MAX, Started, Stopped
from agent_neo.update.release import Release
from agent_neo.update.rollouts import Rollout, Rollouts
from neoctl.fleet import Fleet, open_fleet
from neoctl.options import FleetOption, JsonOption, OfflineOption
from neoctl.printing import print_json, say
from neoctl.session import Session, in_session

app = typer.Typer(no_args_is_help=True, help="Bring a signed release to the nodes, canaries first.")


@app.command()
def start(
    release: Annotated[
        str | None, typer.Argument(metavar="[RELEASE]", help="Its name or id. Default: the last one signed.")
    ] = None,
    canary: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A node that tries it first. May be repeated.")
    ] = None,
    soak: Annotated[
        str, typer.Option(metavar="TIME", help="How long each node runs it before its verdict.")
    ] = "24h",
    silence: Annotated[
        str, typer.Option(metavar="TIME", help="How long past its wake time a node on trial may be unheard.")
    ] = "6h",
    as_json: JsonOption = False,
    fleet: FleetOption = None,
) -> None:
    """Start a rollout. The nodes go on with it by themselves, and it replaces any earlier one.

    Example: neoctl rollout start --canary barn
    """
    from neoctl.releases.handing import hand_over
    from neoctl.releases.rolling import choose_waves, last_reports, make_patches

    spans_s = _span_s(soak, "--soak"), _span_s(silence, "--silence")
    named = [name for names in canary or () for name in names.replace(",", " ").split()]

    async def work(session: Session) -> list[str]:
        reports = last_reports(session)
        runs = {reports[node.did].release for node in session.fleet.own_nodes() if node.did in reports}
        chosen = _signed(session.fleet, release, runs)
        waves = choose_waves(session.fleet, chosen, named, reports)
        nodes, owner = [node for wave in waves for node in wave], session.fleet.me.owner
        earlier = sorted(fold.newest_first(session.mesh.membership), key=lambda one: one.owner != owner)
        patches = await asyncio.to_thread(make_patches, session, chosen, nodes, reports, earlier)
        await session.record(Started(chosen, fold.next_serial(session.fleet.me), waves, patches, *spans_s))
        if patches:
            sizes = ", ".join(f"{patch.size_bytes:,}" for patch in patches)
            say(f"Its {'patches take' if len(patches) > 1 else 'patch takes'} {sizes} bytes.")
        handed = await hand_over(session, _latest(session, fold))
        _show(session, _latest(session, fold), as_json)
        return handed.problems

    with open_fleet(fleet) as opened:
        opened.ledger.attach(fold := Rollouts())
        problems = in_session(opened, work)
    for problem in problems:
        say(f"{problem} `neoctl rollout status` offers them again.")


@app.command()
def status(as_json: JsonOption = False, offline: OfflineOption = False, fleet: FleetOption = None) -> None:
    """Show how far the last rollout has come, and leave its patches with any site that lacks them."""
    from neoctl.releases.handing import hand_over

    async def work(session: Session) -> None:
        for problem in (await hand_over(session, _latest(session, fold))).problems:
            say(problem)
        _show(session, _latest(session, fold), as_json)

    with open_fleet(fleet, offline=offline) as opened:
        opened.ledger.attach(fold := Rollouts())
        in_session(opened, work, offline=offline)


@app.command()
def halt(
    release: Annotated[
        str | None,
        typer.Argument(metavar="[RELEASE]", help="Its name or id. Default: that of the last rollout."),
    ] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Leave it on the nodes that have it.")] = False,
    as_json: JsonOption = False,
    fleet: FleetOption = None,
) -> None:
    """Stop a rollout, and send the nodes that took it back to the release before."""

    async def work(session: Session) -> None:
        wanted, rollouts = (
            release or _latest(session, fold).plan.release.cid,
            fold.newest_first(session.mesh.membership),
        )
        cids = {one.plan.release.cid for one in rollouts if one.plan.release.is_called(wanted)}
        if len(cids) != 1:
            names = ", ".join(dict.fromkeys(one.plan.release.name for one in rollouts)) or "none"
            how_many = "Several releases are" if cids else "No release that was rolled out is"
            raise BadInput(f"{how_many} called {wanted[:80]!r}. There are: {names}.")
        chosen = [one for one in rollouts if one.plan.release.cid in cids]
        for rollout in chosen:
            await session.record(Stopped(rollout.id, reverts=not keep), after=[rollout.ref])
        _show(
            session,
            next(one for one in fold.newest_first(session.mesh.membership) if one.id == chosen[0].id),
            as_json,
        )

    with open_fleet(fleet) as opened:
        opened.ledger.attach(fold := Rollouts())
        in_session(opened, work)


def _span_s(text: str, option: str) -> float:
    if not 1 <= (span_s := parse_length_s(text)) <= SPAN_S_MAX:
        raise BadInput(f"{option} takes from 1s to {SPAN_S_MAX // 86_400}d.")
    return span_s


def _signed(fleet: Fleet, name: str | None, runs: set[str]) -> Release:
    from neoctl.releases.signed import expiry_warning, signed_releases
    from neoctl.releases.store import ReleaseStore

    signed, built = signed_releases(fleet), ReleaseStore(fleet.folder).releases()
    found = [one for one in signed if name is None or one.is_called(name)]
    if not found:
        which = f"No signed release is called {name[:80]!r}" if name else "No release has been signed"
        raise BadInput(f"{which}. See `neoctl release list`, and sign one with `neoctl release sign`.")
    if name is None and built and all(built[-1].cid != one.cid for one in signed):
        raise NeoError(
            f"{built[-1].name}, the last one built, is not signed. Sign it with `neoctl release sign`, "
            f"or name the release that you mean, such as {found[-1].name}."
        )
    if runs and runs <= {one.name for one in signed if one.number > found[-1].number}:
        raise NeoError(
            f"The nodes run a later release, and would refuse {found[-1].name}. To go back, sign it again."
        )
    if warning := expiry_warning(fleet):
        say(warning)
    return found[-1]


def _latest(session: Session, fold: Rollouts) -> Rollout:
    """That which our nodes follow, or else any."""
    from agent_neo.proposals.queue import ProposalQueue
    from agent_neo.update.consent import followed

    session.ledger.attach(proposals := ProposalQueue())
    rollouts, owner = fold.newest_first(session.mesh.membership), session.fleet.me.owner
    if not rollouts:
        raise NeoError("There has been no rollout. Start one with `neoctl rollout start`.")
    return followed(rollouts, owner, proposals) or max(rollouts, key=lambda one: one.plan.release.number)


def _show(session: Session, rollout: Rollout, as_json: bool) -> None:
    from neoctl.releases.progress import print_progress, progress_of

    (print_json if as_json else print_progress)(progress_of(session, rollout))
