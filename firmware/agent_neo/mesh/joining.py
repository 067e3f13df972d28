"""The first moments on the mesh: finding the nodes in reach, and hearing what happened meanwhile."""

from collections.abc import Callable

from agent_neo.mesh.mesh import Mesh

SEARCH_S = 30.0  # for the first node, when many addresses do not answer
STRAGGLERS_S = 1.0  # for the others, once one has
ANSWER_S = 10.0


async def find_nodes(mesh: Mesh, expects_addresses: Callable[[], bool] = lambda: False) -> None:
    def has_tried_all() -> bool:
        return not mesh.linking.untried() and not expects_addresses()

    await mesh.until(lambda: mesh.neighbours or has_tried_all(), SEARCH_S)
    await mesh.until(has_tried_all, STRAGGLERS_S)


async def catch_up(mesh: Mesh, timeout_s: float | None) -> None:
    catching_up = mesh.catch_up
    await mesh.until(lambda: all(map(catching_up.has_answered, catching_up.partners)), ANSWER_S)
    await mesh.until(lambda: not any(map(catching_up.is_behind, catching_up.partners)), timeout_s)
