"""`neoctl links` and `allow`."""

from typing import Annotated

import typer

from agent_neo.housekeeping.allowance import MB, month_of
from agent_neo.housekeeping.link_report import LinkReport, LinksWanted
from agent_neo.ledger.settings import number
from agent_neo.mesh.joining import ANSWER_S
from agent_neo.mesh.settings import METERED, METERED_EXTRA_MB, METERED_MB
from agent_neo.runtime.errors import BadInput
from neoctl.fleet import open_fleet
from neoctl.options import FleetOption, JsonOption
from neoctl.printing import count_of, print_json, print_table, say
from neoctl.session import Session, in_session

app = typer.Typer()


@app.command()
def links(name: str, as_json: JsonOption = False, fleet: FleetOption = None) -> None:
    """Show a node's links: their quality, their traffic, and what its metered ones have used."""
    with open_fleet(fleet) as opened:
        report = in_session(opened, lambda session: session.require_answer(name, LinksWanted(), LinkReport))
        node = opened.own_node(name)
        is_metered, allowance_mb = opened.settings.get(METERED, node), opened.settings.get(METERED_MB, node)
        month, extra_mb = opened.settings.get(METERED_EXTRA_MB, node)
    if as_json:
        return print_json(report)
    print_table(
        ("TO", "VIA", "GOSSIP", "RTT", "LOSS", "SENT", "RECEIVED", "WAITING", "METERED"),
        (
            (
                *(link.peer, link.via, "push" if link.in_tree else "notices"),
                *(None if link.rtt_ms is None else f"{link.rtt_ms:.0f} ms", f"{link.loss:.0%}"),
                *(f"{size:,} B" for size in (link.sent_bytes, link.received_bytes, link.backlog_bytes)),
                f"carries {link.carries}" if link.metered else None,
            )
            for link in sorted(report.links, key=lambda link: link.peer)
        ),
    )
    counts = f"{count_of(report.duplicates, 'duplicate')}, and dropped {count_of(report.dropped, 'packet')}"
    say(f"Since it started, {node.name} has ignored {counts}.")
    if is_metered:
        used = report.metered
        extra = (
            f", and {used.extra_bytes / MB:.2f} of the {extra_mb:g} MB approved"
            if month == used.month
            else ""
        )
        say(f"In {used.month} it has used {used.allowance_bytes / MB:.2f} of its {allowance_mb:g} MB{extra}.")
    return None


@app.command()
def allow(
    name: str,
    amount: Annotated[str, typer.Argument(metavar="MB")],
    fleet: FleetOption = None,
) -> None:
    """Let a node's metered links carry this much more this month, of anything: jobs and blobs too."""
    try:
        megabytes = number(0.001, 1e6)(amount.strip())
    except ValueError as expected:
        raise BadInput(f"MB cannot be {amount[:40]!r}: it takes {expected}.") from None

    async def work(session: Session) -> None:
        node, settings = session.fleet.own_node(name), session.settings
        if not settings.get(METERED, node):
            raise BadInput(f"{node.name} has no metered link. Its `metered` setting names those that are.")
        this_month, (month, before_mb) = (
            month_of(session.clock.wall_ms()),
            settings.get(METERED_EXTRA_MB, node),
        )
        report = await session.ask(node.did, LinksWanted(), LinkReport, ANSWER_S)
        used_mb = report.metered.extra_bytes / MB if report and report.metered.month == this_month else 0
        total_mb = round(megabytes + max(before_mb if month == this_month else 0, used_mb), 3)
        await session.record(settings.change(METERED_EXTRA_MB, node, f"{this_month} {total_mb:.3f}"))
        used = f", and has used {used_mb:.2f} MB of that" if used_mb else ""
        say(f"In {this_month}, {node.name} may use {total_mb:g} MB besides its allowance{used}.")
        if report is None:
            say(
                "It is not in reach. If its allowance is spent, take this there by `neoctl visit` or `carry`."
            )

    with open_fleet(fleet) as opened:
        in_session(opened, work)
