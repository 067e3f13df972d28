"""What the launcher tells the node that it starts, and what that node finds out for itself."""

import os
import sys
from pathlib import Path
from typing import Final, NamedTuple

import agent_neo
from agent_neo.runtime.version import RELEASE_VARIABLE
from agent_neo.update.release import FILES, Release, release_in

#: The exit status with which a node asks for whatever the boot file names now.
RESTART: Final = 75
LAUNCHER_VARIABLE: Final = "NEO_LAUNCHER_PID"
NEOD: Final = (sys.executable, "-P", "-m", "agent_neo.neod")


class Running(NamedTuple):
    folder: Path | None  # None if it was installed by pip, and so is no release
    release: Release | None

    @classmethod
    def here(cls) -> Running:
        files = Path(agent_neo.__file__).parent.parent
        release = release_in(files.parent) if files.name == FILES else None
        return cls(files.parent if release else None, release)


def environment_for(folder: Path | None) -> dict[str, str]:
    """In which Python runs the release in a folder, or else the one that we run."""
    folder, environment = folder or Running.here().folder, dict(os.environ)
    if folder and (release := release_in(folder)):
        environment |= {"PYTHONPATH": str(folder / FILES), RELEASE_VARIABLE: release.name}
    return environment
