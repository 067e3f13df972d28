"""Makes patches."""

from collections.abc import Iterator
from pathlib import Path


def make_patch(old_files: Path | None, new_files: Path) -> Iterator[bytes]:
    """Between two folders of files. From nothing, it is the whole release, compressed."""
    raise NotImplementedError
