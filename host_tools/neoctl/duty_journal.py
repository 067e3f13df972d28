"""Reads what nodes recorded of their duties, with times corrected as `neoctl ledger export` does."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

import msgspec

from agent_neo.jobs.batches import Batches
from agent_neo.jobs.book import JobBook, ResultReader
from agent_neo.ledger.membership import Member
from agent_neo.metabolism.duties.feature import terms_of
from agent_neo.metabolism.duties.records import (
    DutyFiled,
    DutyGap,
    DutyRan,
    DutySettled,
    DutyState,
    DutyTaken,
    Terms,
)
from agent_neo.metabolism.duties.roster import DutyStates
from agent_neo.metabolism.report import DutyReport
from neoctl.duty_coverage import History, Stretch
from neoctl.duty_orders import Orders
from neoctl.fleet import Fleet
from neoctl.printing import count_of, precise_timestamp, say
from neoctl.records import Choice, Row, chosen_rows, describe_left_out
from neoctl.results import Result

Key = tuple[str, str]  # a duty's name and its node's


class Finding(msgspec.Struct, gc=False):
    """The result for one file."""

    time: str
    clock: str
    node: str
    file: str
    ok: bool
    label: str | None
    output: list[float] | msgspec.Raw | None
    error: str | None
    ran_on: str


def histories(orders: Orders, name: str | None, nodes: Sequence[Member]) -> dict[Key, History]:
    found: dict[Key, History] = defaultdict(History)
    kinds = (DutyTaken.kind, DutyRan.kind, DutyGap.kind, DutyState.kind)
    for time_s, row in _rows(orders.fleet, name, nodes, kinds):
        history, body = found[row.body["name"], row.author], row.body
        history.heard_s = max(history.heard_s, time_s)
        if row.kind == DutyTaken.kind:
            history.take(time_s, msgspec.convert(body["terms"], Terms | None))
        elif row.kind != DutyState.kind:
            start_s = time_s - body["began_ago_s"]
            history.stretches.append(
                Stretch(start_s, start_s + body["length_s"], body.get("reason"), row.clock)
            )
    for node, order in orders.standing(nodes):
        if name in (None, order.body.duty.name):
            history = found[order.body.duty.name, node.name]
            if not any(terms and terms.set_ms == order.time_ms for _, terms in history.terms):
                history.take(0, terms_of(order, orders.fleet.settings, node), is_heard=False)
    for node in nodes:  # a duty that was removed is not due, though its node has yet to say so
        for (duty, whose), history in found.items():
            if whose == node.name and (node.revoked or duty not in orders.roster.of(node)):
                history.take(history.heard_s, None)
    return dict(sorted(found.items()))


def last_reports(fleet: Fleet, nodes: Sequence[Member]) -> dict[Key, DutyReport]:
    """From the journals, so that a node need not be in reach."""
    found: dict[Key, DutyReport] = {}
    for node in nodes:
        states, batches = DutyStates(node.did), Batches(node.did)
        fleet.ledger.attach(states, batches)
        for name, (state, _, _) in states.latest.items():
            if state.terms:
                load = batches.load_of(name)
                found[name, node.name] = DutyReport(
                    name, state.last_ok_ms, state.stall or load.stall, *load[:3]
                )
    return found


def unclassified(
    fleet: Fleet, name: str | None, nodes: Sequence[Member], from_s: float, until_s: float
) -> dict[Key, Counter[str]]:
    """How many files left the backlog without a result, for each reason."""
    found: dict[Key, Counter[str]] = defaultdict(Counter)
    for time_s, row in _rows(fleet, name, nodes, (DutySettled.kind,)):
        if from_s <= time_s < until_s and row.body["fate"] != "left" and row.body["files"]:
            found[row.body["name"], row.author][row.body["reason"]] += row.body["files"]
    return found


def findings(
    fleet: Fleet, name: str, nodes: Sequence[Member], from_s: float, until_s: float
) -> Iterator[Finding]:
    """A batch at a time, oldest first."""
    fleet.ledger.attach(book := JobBook())
    jobs = defaultdict(list)
    for job in book.jobs.values():
        if job.request.duty == name and job.signed.author in {node.did for node in nodes}:
            jobs[job.signed.author, job.request.nonce].append(job)
    for filed_s, row in _rows(fleet, name, nodes, (DutyFiled.kind,)):
        times_s = [filed_s - ago_s for _, ago_s in row.body["files"]]
        results: dict[int, Result] = {}
        for job in jobs.pop((row.did, row.body["batch"].encode()), []):
            if max(times_s) >= from_s and min(times_s) < until_s:
                for worker, outcomes in ResultReader(fleet.ledger, job).new(job):
                    for index, outcome in outcomes:
                        file = row.body["files"][index][0]
                        results[index] = Result.of(file, fleet.ledger.membership.name_of(worker), outcome)
        for index, one in sorted(results.items()):
            if from_s <= times_s[index] < until_s:
                time, error = precise_timestamp(round(times_s[index] * 1000)), one.error
                cause = error and error.removeprefix(f"{one.input}: ")
                yield Finding(
                    time,
                    row.clock,
                    row.author,
                    one.input,
                    one.ok,
                    one.label,
                    one.output,
                    cause,
                    one.node or "",
                )
    if nameless := sum(job.succeeded + job.failed for some in jobs.values() for job in some):
        say(f"{count_of(nameless, 'result')} must wait for the journal that names their files.")


def say_what_is_missing(fleet: Fleet, nodes: Sequence[Member]) -> None:
    for sentence in describe_left_out(
        fleet.ledger, Choice(frozenset(node.did for node in nodes), (DutyRan.kind,))
    ):
        say(sentence)


def _rows(
    fleet: Fleet, name: str | None, nodes: Sequence[Member], kinds: tuple[str, ...]
) -> Iterator[tuple[float, Row]]:
    for row in chosen_rows(fleet.ledger, Choice(frozenset(node.did for node in nodes), kinds)):
        if (
            not row.void
            and "name" in row.body
            and name in (None, row.body["name"])
            and row.time.endswith("Z")
        ):
            yield datetime.fromisoformat(row.time).timestamp(), row
