"""A host's visit to one side: it takes what the side has, and waits until the side has what it brought."""

import asyncio
from collections.abc import Iterator, Sequence

from msgspec import Struct, field

from agent_neo.carrying.cargo import Cargo, whole_size
from agent_neo.carrying.importing import count_records
from agent_neo.carrying.visits import (
    BlobsHeld,
    BlobsLeft,
    BlobsSought,
    BlobsTaken,
    RecordsLacking,
    RecordsOffered,
)
from agent_neo.ledger.record import LogId
from agent_neo.ledger.spans import NONE, Spans
from agent_neo.mesh.extents import Extent, Pull
from agent_neo.mesh.keeping import is_offered
from agent_neo.mesh.signal import Message, Peer, is_guest
from agent_neo.runtime.errors import Invalid, Unavailable
from agent_neo.runtime.limits import CARGO_BLOBS_MAX, MIB
from agent_neo.update.rollouts import Rollouts
from neoctl.printing import count_of
from neoctl.releases.handing import hand_over
from neoctl.session import Session

ANSWER_S = 15.0
ASKS_MAX = 2
STALL_S = 90.0  # longer than a pull takes to time out and be tried again
POLL_S_MIN, POLL_S_MAX = 0.05, 2.0


class Load(Struct):
    fleet_records: int = 0
    journal_records: int = 0
    blobs: list[str] = []
    blob_bytes: int = 0


class Outcome(Struct):
    nodes: list[str] = []
    took: Load = field(default_factory=Load)
    left: Load = field(default_factory=Load)
    blobs_lacking: list[str] = []  # needed here or named, and held neither by this host nor by this side
    blobs_over_limit: list[str] = []
    remarks: list[str] = []
    problems: list[str] = []


class Visit:
    """Give it a session that has yet to connect, so that it sees all that moves."""

    def __init__(self, session: Session, named: Sequence[str], blob_bytes_max: int) -> None:
        self._session = session
        self._mesh = session.mesh
        self._ledger = session.ledger
        self._named = list(named)
        self._blob_bytes_max = blob_bytes_max
        self._cargo = Cargo(session.fleet.folder)
        self._outcome = Outcome()
        self._pulled: dict[Peer, dict[LogId, Spans]] = {}
        self._silent: set[str] = set()
        self._tried: set[tuple[str, str]] = set()  # a machine, and a blob that it was to get

    async def make(self) -> Outcome:
        mesh, outcome, visited = self._mesh, self._outcome, list[str]()
        before = count_records(self._ledger, "fleet"), count_records(self._ledger, "journal")
        mesh.on(Pull, self._on_pull, from_other_owners=True)
        await self._session.connect()
        await self._leave_fleet_records(self._neighbours())  # they may not know this host yet
        # What is left may tell the side of new nodes, and what is taken may tell us.
        while unvisited := [node for node in mesh.own_nodes_in_reach() if node not in visited]:
            for node in unvisited:
                visited.append(node)
                await self._leave_records(node)
            await self._session.catch_up()
        others = [node for node in self._neighbours() if not mesh.membership.same_owner(node, mesh.did)]
        for node in await self._leave_fleet_records(others):
            self._pulled.pop(node, None)
            name = mesh.membership.name_of(node)
            outcome.problems.append(f"{name} has not stored all the fleet records. Visit it again.")
        await self._leave_patches()
        await self._exchange_blobs(visited)

        outcome.nodes = sorted(map(mesh.membership.name_of, [*visited, *others]))
        outcome.took.fleet_records = count_records(self._ledger, "fleet") - before[0]
        outcome.took.journal_records = count_records(self._ledger, "journal") - before[1]
        self._count_records_left()
        return outcome

    def _on_pull(self, peer: Peer, pull: Pull) -> None:
        pulled = self._pulled.setdefault(peer, {})
        for extent in pull.wanted:
            if spans := extent.spans & self._ledger.store.held(extent.log).spans:
                pulled[extent.log] = pulled.get(extent.log, NONE) | spans
        self._mesh.catch_up.on_pull(peer, pull)

    def _count_records_left(self) -> None:
        left: dict[LogId, Spans] = {}
        for pulled in self._pulled.values():
            for log, spans in pulled.items():
                left[log] = left.get(log, NONE) | spans
        self._outcome.left.fleet_records = sum(s.count for log, s in left.items() if log.stream == "fleet")
        self._outcome.left.journal_records = sum(
            s.count for log, s in left.items() if log.stream == "journal"
        )

    async def _leave_records(self, node: str) -> None:
        """The node pulls them by itself. This waits for its word that they are on its card."""
        clock, name = self._session.clock, self._mesh.membership.name_of(node)
        owed, moved_s, pause_s = dict(self._owed_to(node)), clock.now_s(), POLL_S_MIN
        while True:
            # A revocation or a fork that we have just heard of may have made some of them void.
            ends = {
                log: int(min(spans.last, self._ledger.standing.acceptable(log)))
                for log, spans in owed.items()
            }
            offer = RecordsOffered([Extent.of(log, spans.up_to(ends[log])) for log, spans in owed.items()])
            if not (answer := await self._ask(node, offer, RecordsLacking)):
                break
            lacking = {extent.log: extent.spans for extent in answer.extents if extent.log in owed}
            if lacking != owed:
                owed, moved_s = lacking, clock.now_s()
            if not owed:
                return
            if answer.trouble or clock.now_s() - moved_s > STALL_S:
                count = count_of(sum(spans.count for spans in owed.values()), "record")
                why = answer.trouble or f"it took none for {STALL_S:.0f} s"
                self._outcome.problems.append(
                    f"{name} still lacks {count}, because {why}. See `neoctl status`."
                )
                break
            self._mesh.catch_up.compare_with(node)  # it passed over the logs of authors that it did not know
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, POLL_S_MAX)
        pulled = self._pulled.get(node, {})
        pulled.update({log: spans - owed.get(log, NONE) for log, spans in pulled.items()})

    def _owed_to(self, node: str) -> Iterator[tuple[LogId, Spans]]:
        mesh, settings = self._mesh, self._session.settings
        partner, takes_bulk = mesh.catch_up.partners.get(node), mesh.carries_bulk(node)
        for log, held in self._ledger.store.logs.items():
            spans = held.spans - (partner.holds.get(log, NONE) if partner else NONE)
            is_owed = is_offered(
                log, node, me=mesh.did, keepers=[], membership=mesh.membership, settings=settings
            )
            if spans and is_owed and (takes_bulk or log.stream == "fleet"):
                yield log, spans

    def _neighbours(self) -> list[str]:
        return [peer for peer in self._mesh.neighbours if not is_guest(peer)]

    async def _leave_fleet_records(self, nodes: list[str]) -> list[str]:
        """Even a node that answers no question of ours says which it holds. Returns those that lack some."""
        catch_up, due_s = self._mesh.catch_up, self._session.clock.now_s() + ANSWER_S

        def behind() -> list[str]:
            return [node for node in nodes if not catch_up.has_delivered_to(node)]

        def awaited() -> list[str]:
            return [node for node in behind() if self._mesh.reaches(node) and not catch_up.cannot_store(node)]

        while awaited() and self._session.clock.now_s() < due_s:
            for node in awaited():
                catch_up.compare_with(node)  # each round may tell it of more authors
            await self._mesh.until(lambda: not awaited(), POLL_S_MAX)
        return behind()

    async def _leave_patches(self) -> None:
        """One copy for each site, and before the nodes have had time to ask."""
        self._ledger.attach(fold := Rollouts())
        if own := fold.started_by(self._mesh.member.owner, self._mesh.membership):
            handed, left = await hand_over(self._session, own[0]), self._outcome.left
            left.blobs += dict.fromkeys(patch.cid for patch in handed.patches)
            left.blob_bytes += sum(patch.size_bytes for patch in handed.patches)
            self._outcome.problems += handed.problems

    async def _exchange_blobs(self, visited: list[str]) -> None:
        mesh, outcome = self._mesh, self._outcome
        nodes = [node for node in visited if node not in self._silent]
        for node in [node for node in nodes if not mesh.carries_bulk(node)]:
            nodes.remove(node)
            why = self._session.why_unreached(node)
            outcome.remarks.append(f"{mesh.membership.name_of(node)} exchanged no blobs, being {why}.")
        self._cargo.hold(self._named)
        needed, tried = self._named, -1
        while tried < len(self._tried):  # a blob that was left may name others, which are then needed too
            tried, sought = len(self._tried), BlobsSought(self._cargo.cids()[:CARGO_BLOBS_MAX])
            held = {node: answer for node in nodes if (answer := await self._ask(node, sought, BlobsHeld))}
            needed = list(
                dict.fromkeys([*self._named, *(cid for one in held.values() for cid in one.needed)])
            )
            self._cargo.hold(reversed(needed))
            for cid in dict.fromkeys([*needed, *sought.cids]):
                await self._pick_up(cid, held)
            for node, answer in held.items():
                await self._leave_blobs(
                    node, [c for c in (*self._named, *answer.needed) if c not in answer.whole]
                )
        unmet = (cid for cid in needed if whole_size(self._session.blobs, cid) is None)
        outcome.blobs_lacking = [cid for cid in unmet if cid not in outcome.blobs_over_limit]
        if dropped := self._cargo.trim():
            outcome.remarks.append(
                f"The cargo is full, and let go of its oldest {count_of(len(dropped), 'blob')}."
            )

    async def _pick_up(self, cid: str, held: dict[str, BlobsHeld]) -> None:
        holders, took = [node for node, answer in held.items() if cid in answer.whole], self._outcome.took
        if not holders or (self._mesh.did, cid) in self._tried:
            return
        self._tried.add((self._mesh.did, cid))
        size_bytes, is_new = held[holders[0]].whole[cid], whole_size(self._session.blobs, cid) is None
        if is_new and not self._fits(cid, took.blob_bytes + size_bytes):
            return
        try:
            await self._mesh.transfer.fetch(cid, holders)  # of one that is here, this mends what is damaged
        except (Unavailable, Invalid) as error:
            self._outcome.problems.append(f"A blob could not be picked up: {error}. Visit again.")
        else:
            if is_new:
                took.blobs.append(cid)
                took.blob_bytes += size_bytes

    async def _leave_blobs(self, node: str, cids: list[str]) -> None:
        left, sizes, total_bytes = self._outcome.left, dict[str, int](), 0
        for cid in cids[:CARGO_BLOBS_MAX]:
            if (node, cid) not in self._tried and (
                size_bytes := whole_size(self._session.blobs, cid)
            ) is not None:
                self._tried.add((node, cid))
                if self._fits(cid, left.blob_bytes + total_bytes + size_bytes):
                    sizes[cid], total_bytes = size_bytes, total_bytes + size_bytes
        while sizes and (answer := await self._ask(node, BlobsLeft(sizes), BlobsTaken)):
            if answer.is_busy:
                continue
            stored = sizes.keys() & answer.stored
            left.blobs += sorted(stored.difference(left.blobs))
            left.blob_bytes += sum(sizes[cid] for cid in stored)
            if refused := [size for cid, size in sizes.items() if cid not in stored]:
                self._outcome.problems.append(
                    f"{self._mesh.membership.name_of(node)} did not store {count_of(len(refused), 'blob')} "
                    f"({sum(refused) / MIB:,.1f} MiB), because {answer.trouble or 'the transfer failed'}. "
                    "See `neoctl status`, and visit again."
                )
            return

    def _fits(self, cid: str, total_bytes: int) -> bool:
        if total_bytes > self._blob_bytes_max and cid not in self._outcome.blobs_over_limit:
            self._outcome.blobs_over_limit.append(cid)
        return total_bytes <= self._blob_bytes_max

    async def _ask[M: Message](self, node: str, question: Message, answer: type[M]) -> M | None:
        """A node that stays silent is reported once, and asked nothing more."""
        if node in self._silent:
            return None
        for _ in range(ASKS_MAX):
            if heard := await self._session.ask(node, question, answer, ANSWER_S):
                return heard
        self._silent.add(node)
        name = self._mesh.membership.name_of(node)
        why = "does not answer" if self._mesh.reaches(node) else "dropped out of reach"
        self._outcome.problems.append(f"{name} {why}, so it may lack some of what was brought. Visit again.")
        return None
