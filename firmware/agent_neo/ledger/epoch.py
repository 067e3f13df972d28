"""Which run of its logs a machine writes to.

Signing two different records at one position is a fork. So a writer that has reason to doubt its own
head starts again at record 1, under a new random epoch.
"""

import platform
import secrets
from pathlib import Path

from agent_neo.hardware.sysfs import read_optional
from agent_neo.runtime.durable import remove, sync_folder
from agent_neo.runtime.guarded import load_state, save_state

_CARD_ID = Path("/sys/block/mmcblk0/device/cid")


class Epoch:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "epoch"
        self._anchor = folder / "anchor"
        self._known: str | None = None

    def current(self) -> str:
        if not self._known:
            epoch, place = load_state(self._path, tuple[str, str]) or (None, None)
            self._known = epoch if epoch and place == self._place() else self.open()
        return self._known

    def open(self) -> str:
        epoch, self._known = secrets.token_hex(8), None
        save_state(self._path, (epoch, self._place()))
        return epoch

    def abandon(self) -> None:
        """Needs no free space."""
        self._known = None
        if self._path.exists():
            remove(self._path)
            sync_folder(self._path.parent)

    def reread(self) -> None:
        self._known = None

    def _place(self) -> str:
        """Changes when the files are copied or restored, or an image goes onto another card."""
        if not self._anchor.exists():
            save_state(self._anchor, "No copy of this file can have its inode and change time.")
        anchor = self._anchor.stat()
        return f"{platform.node()} {read_optional(_CARD_ID)} {anchor.st_ino} {anchor.st_ctime_ns}"
