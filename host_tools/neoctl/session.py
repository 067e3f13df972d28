"""A host's time on the mesh, for the length of one command."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from agent_neo.feature import Services
from agent_neo.housekeeping.clones import Clashes
from agent_neo.housekeeping.retention import confirm_collection
from agent_neo.identity.keys import Key
from agent_neo.ledger.kinds import Body
from agent_neo.ledger.record import Ref
from agent_neo.mesh import joining
from agent_neo.mesh.joining import ANSWER_S
from agent_neo.mesh.settings import METERED
from agent_neo.mesh.signal import Message, Peer
from agent_neo.mesh.transports.attach import attach_transports
from agent_neo.metabolism.report import report_of
from agent_neo.runtime.clock import SystemClock
from agent_neo.runtime.errors import DiskTrouble, NeoError
from neoctl.absence import absence_of, last_words
from neoctl.clocks import Clocks
from neoctl.fleet import Fleet
from neoctl.printing import say


class Session(Services):
    def __init__(self, fleet: Fleet) -> None:
        super().__init__(fleet.credentials, fleet.ledger, fleet.settings, SystemClock(), as_guest=True)
        self.fleet = fleet
        self._has_dialled = False
        self.transports = attach_transports(fleet.credentials, self.mesh, fleet.settings, self.scheduler)
        self.clashes = Clashes(self)
        self.clocks = Clocks(self)

    async def connect(self) -> None:
        """Finds what nodes there are, and catches up with them."""
        self._has_dialled = True
        self.mesh.start()
        await joining.find_nodes(self.mesh)
        await self.clocks.tell()
        await joining.catch_up(self.mesh, None)
        await self.deliver()  # what was recorded while no node was in reach, perhaps our own enrolment
        await self.catch_up()

    async def catch_up(self) -> None:
        await joining.catch_up(self.mesh, None)
        if trouble := self.ledger.trouble:
            cause = (
                f"This computer cannot store what the nodes have, because {trouble} ({self.fleet.folder})."
            )
            if self.mesh.replication.takes_journals:
                raise DiskTrouble(f"{cause} Make room, or read what it holds with --offline.")
            say(f"{cause} What follows may be out of date.")
        if self.mesh.replication.takes_journals:
            confirm_collection(self)
            await joining.catch_up(self.mesh, None)  # it may have come upon a fork

    async def record(self, body: Body, *, after: Sequence[Ref] = (), key: Key | None = None) -> Ref:
        """Appends a fleet record, and says so if no node could be given it."""
        ref = await self.writer.append(body, after=after, key=key)
        if not await self.deliver() and self.mesh.membership.nodes():
            why = "No node in reach could store it" if self.mesh.neighbours else "No node is in reach"
            why = why if self._has_dialled else "No node was dialled"
            say(f"{why}. This is recorded, and goes out with the next command that reaches one.")
        return ref

    async def deliver(self) -> bool:
        """Waits for the neighbours to take our fleet records. Returns whether any has them all."""
        mesh, has_all = self.mesh, self.mesh.catch_up.has_delivered_to
        await mesh.until(
            lambda: all(has_all(p) or mesh.catch_up.cannot_store(p) for p in mesh.neighbours), ANSWER_S
        )
        return any(map(has_all, mesh.neighbours))

    async def ask[M: Message](
        self, node: str, question: Message, answer: type[M], timeout_s: float | None
    ) -> M | None:
        """None if the node is out of reach, drops out of it, or takes too long."""
        answers: list[M] = []

        def heard(peer: Peer, message: M) -> None:
            if peer == node:
                answers.append(message)
                self.mesh.changed()

        self.mesh.on(answer, heard)
        self.mesh.send(node, question)
        await self.mesh.until(lambda: answers or not self.mesh.reaches(node), timeout_s)
        return answers[0] if answers else None

    async def require_answer[M: Message](self, name: str, question: Message, answer: type[M]) -> M:
        node = self.fleet.own_node(name)
        if heard := await self.ask(node.did, question, answer, ANSWER_S):
            return heard
        raise NeoError(f"{node.name} is {self.why_unreached(node.did)}. Try again when it is in reach.")

    def why_unreached(self, node: str) -> str:
        if self.mesh.reaches(node) and not self.mesh.carries_bulk(node):
            return "in reach only by a metered link, with no approval left (see `neoctl allow`)"
        report = report_of(self.mesh, node)
        if report and (absence := absence_of(report, self.clock.wall_ms())) and absence.is_planned:
            return absence.reason
        dialing, member = self.mesh.linking.dialing, self.mesh.membership.members[node]
        causes = [
            dialing.failures.get(node)
            or self.transports.discovery.why_unheard(node)
            or ("no answer to dialing yet" if node in dialing.under_way else ""),
            "its metered allowance may be spent" if self.settings.get(METERED, member) else "",
        ]
        return f"not in reach ({'; '.join(filter(None, causes))})" if any(causes) else "not in reach"


@asynccontextmanager
async def open_session(
    fleet: Fleet, *, journals: bool = False, offline: bool = False
) -> AsyncIterator[Session]:
    session = Session(fleet)
    session.mesh.replication.takes_journals = journals
    try:
        if not offline:
            await session.connect()
        yield session
    finally:
        if any(
            (report := report_of(session.mesh, node)) and report.rhythm
            for node in session.mesh.statuses.heard
        ):
            last_words(fleet.folder, session.mesh, session.clock.wall_ms())
        await session.close()


def in_session[T](
    fleet: Fleet, work: Callable[[Session], Awaitable[T]], *, journals: bool = False, offline: bool = False
) -> T:
    async def main() -> T:
        async with open_session(fleet, journals=journals, offline=offline) as session:
            return await work(session)

    return asyncio.run(main())


def catch_up(fleet: Fleet, *, journals: bool = False, offline: bool = False) -> None:
    """Brings the host's replica up to date with the nodes in reach."""
    if not offline:
        in_session(fleet, lambda session: asyncio.sleep(0), journals=journals)
