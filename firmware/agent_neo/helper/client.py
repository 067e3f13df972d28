"""The machine, as `neod` reaches it."""

from pathlib import Path
from typing import cast

from agent_neo.hardware.board import Board
from agent_neo.hardware.machine import Machine


def open_machine(board: Board, state_dir: Path) -> Machine:
    return cast(Machine, None)
