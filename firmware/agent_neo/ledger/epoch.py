"""Which run of its logs a machine writes to.

Signing two different records at one position is a fork. So a writer that has reason to doubt its own
head starts again at record 1, under a new random epoch.
"""

import platform
from pathlib import Path

from agent_neo.hardware.sysfs import read_optional
from agent_neo.runtime import chance
from agent_neo.runtime.durable import remove, sync_folder
from agent_neo.runtime.guarded import load_state, save_state

_CARD_ID = Path("/sys/block/mmcblk0/device/cid")


class Epoch:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "epoch"
        self._anchor = folder / "anchor"
        self._known: str | None = None
        self._is_in_doubt = False  # a change to the file has failed, and a power cut might undo it

    @property
    def is_in_doubt(self) -> bool:
        return self._is_in_doubt

    def current(self) -> str:
        if not self._known:
            epoch, place = load_state(self._path, tuple[str, str]) or (None, None)
            self._known = epoch if epoch and not self._is_in_doubt and place == self._place() else self.open()
        return self._known

    def open(self) -> str:
        epoch, self._known, self._is_in_doubt = chance.token_hex(8), None, True
        save_state(self._path, (epoch, self._place()))
        self._is_in_doubt = False
        return epoch

    def abandon(self) -> None:
        """Needs no free space."""
        self._known, self._is_in_doubt = None, True
        if self._path.parent.exists():  # even with no file: the last attempt may have failed at the sync
            remove(self._path)
            sync_folder(self._path.parent)
        self._is_in_doubt = False

    def reread(self) -> None:
        self._known = None

    def _place(self) -> str:
        """Changes when the files are copied or restored, or an image goes onto another card."""
        if not self._anchor.exists():
            save_state(self._anchor, "No copy of this file can have its inode and change time.")
        anchor = self._anchor.stat()
        return f"{platform.node()} {read_optional(_CARD_ID)} {anchor.st_ino} {anchor.st_ctime_ns}"
