"""What the fleet's maintainers have signed."""

from agent_neo.update.release import Release
from neoctl.fleet import Fleet


def signed_releases(fleet: Fleet) -> list[Release]:
    """Those that a node would accept now, by number. Raises `NeoError` if the metadata has expired."""
    raise NotImplementedError
