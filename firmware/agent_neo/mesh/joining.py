"""The first moments on the mesh: finding the nodes in reach, and hearing what happened meanwhile."""

from typing import Protocol, runtime_checkable

from agent_neo.mesh.mesh import Mesh

SEARCH_S = 30.0  # for the first node, when many addresses do not answer
STRAGGLERS_S = 1.0  # for the others, once one has
ANSWER_S = 10.0


@runtime_checkable
class Searching(Protocol):
    """A transport that may yet learn of more nodes to dial."""

    def expects_addresses(self) -> bool: ...


async def find_nodes(mesh: Mesh) -> None:
    searching = [transport for transport in mesh.linking.transports if isinstance(transport, Searching)]

    def has_tried_all() -> bool:
        return not mesh.linking.untried() and not any(one.expects_addresses() for one in searching)

    await mesh.until(lambda: mesh.neighbours or has_tried_all(), SEARCH_S)
    await mesh.until(has_tried_all, STRAGGLERS_S)


async def catch_up(mesh: Mesh, timeout_s: float | None) -> None:
    catching_up = mesh.catch_up

    def have_answered() -> bool:
        return all(map(catching_up.has_answered, catching_up.partners))

    while True:  # an enrolment that arrives makes us ask again, for its member's logs
        is_answered = await mesh.until(have_answered, ANSWER_S)
        await mesh.until(lambda: not any(map(catching_up.is_behind, catching_up.partners)), timeout_s)
        if not is_answered or have_answered():
            return
