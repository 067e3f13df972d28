"""`neoctl duty list`, `report` and `results`."""

import math
import shlex
import time
from collections import Counter
from typing import Annotated, Any

import msgspec
import typer
from msgspec.structs import replace

from agent_neo.jobs.duty_work import work_of
from agent_neo.ledger.membership import Member
from agent_neo.metabolism.duties.duty import Duty
from agent_neo.metabolism.report import DutyReport, report_of
from agent_neo.runtime.errors import BadInput
from agent_neo.runtime.limits import MIB
from neoctl import duty_journal
from neoctl.duty_coverage import Period, periods
from neoctl.duty_journal import Finding
from neoctl.duty_options import NodesOption, describe_length, describe_timing
from neoctl.duty_orders import Orders
from neoctl.fleet import open_fleet
from neoctl.moments import moment_ms
from neoctl.options import CsvOption, FleetOption, JsonOption, OfflineOption
from neoctl.printing import count_of, print_csv, print_json, print_json_lines, print_table, say, timestamp
from neoctl.results import Result, choose_form, table_cell
from neoctl.session import Session, catch_up, in_session

SinceOption = Annotated[
    str | None, typer.Option(metavar="TIME", help="A date, a time in UTC, or an age such as 7d.")
]
UntilOption = Annotated[str | None, typer.Option(metavar="TIME", help="Likewise. A date includes that day.")]
_PERIOD_FIELDS = ("start", "end", "state", "slots", "seconds", "reason", "clock")


def list_duties(
    on: NodesOption = None,
    as_json: JsonOption = False,
    offline: OfflineOption = False,
    fleet: FleetOption = None,
) -> None:
    """Show each node's duties: their schedule, last success, backlog and stall."""

    async def work(session: Session) -> list[dict[str, Any]]:
        orders = Orders(session.fleet)
        standing = orders.standing(orders.nodes(on))
        told = duty_journal.last_reports(session.fleet, list({node for node, _ in standing}))
        for node in {node for node, _ in standing if session.mesh.reaches(node.did)}:
            status = report_of(session.mesh, node.did)
            for live in (
                status.duties if status else ()
            ):  # only a status tells of a full disk or a missing skill
                told[live.name, node.name] = replace(told.get((live.name, node.name), live), stall=live.stall)
        duties = ((node, order.body.duty) for node, order in standing)
        return [_describe(orders, node, duty, told.get((duty.name, node.name))) for node, duty in duties]

    with open_fleet(fleet, offline=offline) as opened:
        rows = in_session(opened, work, journals=True, offline=offline)
    if as_json:
        print_json({"duties": rows})
    elif rows:
        header = ("DUTY", "NODE", "SCHEDULE", "NEXT", "LAST SUCCESS", "BACKLOG", "STATE", "COMMAND")
        print_table(header, map(_list_row, rows))
        for row in filter(lambda row: row["stall"], rows):
            say(f"{row['name']} on {row['node']}: {row['stall']}.")
    else:
        say("Your nodes have no duties. `neoctl duty add --help` shows how to add one.")


def report(
    name: Annotated[str | None, typer.Argument(help="Default: every duty.")] = None,
    on: NodesOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    offline: OfflineOption = False,
    fleet: FleetOption = None,
) -> None:
    """Show each duty's coverage, and the reason for every gap."""
    form, period = choose_form(as_json, as_csv), _period(since, until)
    with open_fleet(fleet, offline=offline) as opened:
        catch_up(opened, journals=True, offline=offline)
        orders = Orders(opened)
        name, nodes, now_s = name and orders.require_known(name), orders.recorders(on), time.time()
        duty_journal.say_what_is_missing(opened, nodes)
        lost = duty_journal.unclassified(opened, name, nodes, *period)
        found = {
            key: periods(one, *period, now_s)
            for key, one in duty_journal.histories(orders, name, nodes).items()
        }
    summaries = [_summary(key, some, lost[key]) for key, some in found.items()]
    if form == "json":
        print_json({"duties": summaries})
    elif form == "csv":
        rows = (
            (one["duty"], one["node"], one["coverage"], *_period_row(each).values())
            for one, some in zip(summaries, found.values(), strict=True)
            for each in some
        )
        print_csv([("duty", "node", "coverage", *_PERIOD_FIELDS), *rows])
    else:
        _print_report(summaries)


def results(
    name: str,
    on: NodesOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    offline: OfflineOption = False,
    fleet: FleetOption = None,
) -> None:
    """Show what the skill of --then made of each file."""
    form, period = choose_form(as_json, as_csv), _period(since, until)
    with open_fleet(fleet, offline=offline) as opened:
        catch_up(opened, journals=True, offline=offline)
        orders = Orders(opened)
        name, nodes = orders.require_known(name), orders.recorders(on)
        duty_journal.say_what_is_missing(opened, orders.recorders(None))
        found = duty_journal.findings(opened, name, nodes, *period)
        if form == "json":
            for finding in found:
                print_json_lines([finding])
        elif form == "csv":
            print_csv([Finding.__struct_fields__])
            print_csv(map(_csv_row, found))
        elif rows := [(one.time, one.node, one.file, _result_cell(one)) for one in found]:
            print_table(("TIME", "NODE", "FILE", "RESULT"), rows)
        else:
            say(f"{name} has no results for that time. `neoctl duty list` shows its backlog.")


def _period(since: str | None, until: str | None) -> tuple[float, float]:
    from_s = 0.0 if since is None else moment_ms(since, "--since") / 1000
    until_s = math.inf if until is None else moment_ms(until, "--until", at_end=True) / 1000
    if from_s >= until_s:
        raise BadInput("--since is not before --until. Swap them.")
    return from_s, until_s


def _describe(orders: Orders, node: Member, duty: Duty, told: DutyReport | None) -> dict[str, Any]:
    slots, known = orders.next_slots(duty, node), told or DutyReport(duty.name)
    stall = known.stall or None
    return {
        "name": duty.name,
        "node": node.name,
        "schedule": describe_timing(duty.timing),
        "next": slots[0][0] if slots else None,
        "command": duty.command,
        "priority": duty.priority,
        "watts": duty.extra_w,
        "then": work_of(duty.then).skill.name if duty.then else None,
        "delete": duty.then.delete if duty.then else "never",
        "state": "stalled" if stall else "ok" if told else "unheard",
        "stall": stall,
        "last_success": timestamp(known.last_ok_ms) if known.last_ok_ms else None,
        "backlog_files": known.backlog_files,
        "backlog_bytes": known.backlog_bytes,
        "shed_files": known.shed_files,
    }


def _list_row(row: dict[str, Any]) -> tuple[object, ...]:
    backlog = f"{count_of(row['backlog_files'], 'file')}, {row['backlog_bytes'] / MIB:,.1f} MiB"
    return (
        *(
            row["name"],
            row["node"],
            row["schedule"],
            row["next"] and f"{row['next']:%F %H:%M %Z}",
            row["last_success"],
        ),
        f"{backlog}, {row['shed_files']:,} shed" if row["then"] else None,
        "stalled" if row["stall"] else row["state"],
        shlex.join(row["command"]) + (f" (then {row['then']})" if row["then"] else ""),
    )


def _period_row(period: Period) -> dict[str, Any]:
    start, end = (timestamp(round(edge_s) * 1000) for edge_s in (period.start_s, period.end_s))
    values = (start, end, period.state, period.slots, round(period.due_s, 1), period.reason, period.clock)
    return dict(zip(_PERIOD_FIELDS, values, strict=True))


def _summary(key: duty_journal.Key, found: list[Period], lost: Counter[str]) -> dict[str, Any]:
    covered_s, missed_s, unheard_s = (
        sum(one.due_s for one in found if one.state == state) for state in ("covered", "missed", "unheard")
    )
    return {
        "duty": key[0],
        "node": key[1],
        # Rounded down, so that only a duty which missed nothing shows 1.
        "coverage": math.floor(covered_s / (covered_s + missed_s) * 1e4) / 1e4
        if covered_s or missed_s
        else None,
        "covered_s": round(covered_s, 1),
        "missed_s": round(missed_s, 1),
        "unheard_s": round(unheard_s, 1),
        "gaps": [_period_row(one) for one in found if one.state != "covered"],
        "unclassified": [{"files": count, "reason": reason} for reason, count in lost.most_common()],
    }


def _print_report(summaries: list[dict[str, Any]]) -> None:
    if not summaries:
        return say("There is no duty to report on. `neoctl duty add --help` shows how to add one.")
    totals = (
        (
            *(one["duty"], one["node"], None if one["coverage"] is None else f"{one['coverage']:.2%}"),
            *(describe_length(one[field]) for field in ("covered_s", "missed_s", "unheard_s")),
        )
        for one in summaries
    )
    print_table(("DUTY", "NODE", "COVERAGE", "COVERED", "MISSED", "NOT HEARD OF"), totals)
    gaps = [
        (
            one["duty"],
            one["node"],
            gap["start"],
            gap["end"],
            gap["slots"],
            describe_length(gap["seconds"]),
            gap["reason"],
        )
        for one in summaries
        for gap in one["gaps"]
    ]
    if gaps:
        print()
        print_table(("DUTY", "NODE", "FROM", "UNTIL", "SLOTS", "DUE", "REASON"), gaps)
    for one in summaries:
        for lost in one["unclassified"]:
            files = count_of(lost["files"], "file")
            say(f"{one['duty']} on {one['node']}: no result for {files}: {lost['reason']}.")
    return None


def _csv_row(one: Finding) -> tuple[object, ...]:
    output = msgspec.json.encode(one.output) if one.ok else None
    return (
        one.time,
        one.clock,
        one.node,
        one.file,
        str(one.ok).lower(),
        one.label,
        output,
        one.error,
        one.ran_on,
    )


def _result_cell(one: Finding) -> str:
    return table_cell(Result(one.file, one.ok, one.ran_on, one.output, one.label, one.error))
