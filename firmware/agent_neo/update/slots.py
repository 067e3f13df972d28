"""The two slots, and which of them runs."""

import shutil
from pathlib import Path

SLOTS_FOLDER = "slots"


def seed(state: Path, base: Path) -> None:
    """Makes the release in `base` the one that the node in `state` runs. It can be cut off and repeated."""
    shutil.copytree(base, state / SLOTS_FOLDER / "a", dirs_exist_ok=True)
