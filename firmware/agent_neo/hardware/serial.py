"""The board's serial number, by which a card notices that it is in another board."""

import re
from contextlib import suppress
from pathlib import Path

from agent_neo.hardware.board import Board
from agent_neo.hardware.simulated import create_simulated, sim_dir
from agent_neo.hardware.sysfs import read_optional

DEVICE_TREE = Path("/proc/device-tree")


def read_serial(board: Board, state_dir: Path) -> str | None:
    if board.simulated:
        with suppress(OSError):  # the devices report a disk that takes no files
            create_simulated(state_dir)
    text = read_optional((sim_dir(state_dir) if board.simulated else DEVICE_TREE) / "serial-number")
    return re.sub("[^0-9a-z]", "", (text or "").lower())[:64] or None  # the device tree ends it with a NUL
