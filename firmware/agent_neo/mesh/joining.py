"""The first moments on the mesh: finding the nodes in reach, and hearing what happened meanwhile."""

from agent_neo.mesh.mesh import Mesh

SEARCH_S = 30.0  # for the first node, when many addresses do not answer
STRAGGLERS_S = 1.0  # for the others, once one has
ANSWER_S = 10.0


async def find_nodes(mesh: Mesh) -> None:
    await mesh.until(lambda: mesh.neighbours or not mesh.linking.untried(), SEARCH_S)
    await mesh.until(lambda: not mesh.linking.untried(), STRAGGLERS_S)


async def catch_up(mesh: Mesh, timeout_s: float | None) -> None:
    catching_up = mesh.catch_up

    def have_answered() -> bool:
        return all(map(catching_up.has_answered, catching_up.partners))

    while True:  # an enrolment that arrives makes us ask again, for its member's logs
        is_answered = await mesh.until(have_answered, ANSWER_S)
        await mesh.until(lambda: not any(map(catching_up.is_behind, catching_up.partners)), timeout_s)
        if not is_answered or have_answered():
            return
