"""Pins that are files, so that another process can see the LED and press the button."""

import os
import time
from contextlib import suppress
from pathlib import Path

from agent_neo.hardware.button import HOLD_S

_PRESS_S = 0.1


class FileOutput:
    """Shows its level as 1 or 0."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")
        self.set(False)

    def set(self, is_high: bool) -> None:
        with suppress(OSError):  # a full disk must not end the blinking
            os.pwrite(self._file.fileno(), b"%d\n" % is_high, 0)  # in place, so a reader never finds it empty

    def close(self) -> None:
        self._file.close()


class PipeContact:
    """A named pipe. Each line is a press that has just ended: a long one if it says `hold`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.unlink(missing_ok=True)
        os.mkfifo(path, 0o600)
        # Holding the writing end too, we sleep between writers instead of seeing the end of the file.
        self._pipe = os.open(path, os.O_RDWR)

    def fileno(self) -> int:
        return self._pipe

    def is_down(self) -> bool:
        return False

    def edges(self) -> list[tuple[bool, float]]:
        now_s, edges = time.monotonic(), []
        for line in os.read(self._pipe, 4096).splitlines():
            edges += [(True, now_s - _PRESS_S - (HOLD_S if line.strip() == b"hold" else 0)), (False, now_s)]
        return edges

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        os.close(self._pipe)
