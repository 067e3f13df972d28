"""Looks for damage that nothing has stumbled on yet, and mends the small files that can mend themselves."""

from pathlib import Path

from agent_neo.runtime import durable
from agent_neo.runtime.aside import set_aside
from agent_neo.runtime.errors import Damaged
from agent_neo.runtime.guarded import damaged_pages, guard, is_sound, read_guarded, read_pages

LEDGER_FOLDER = "ledger"
SPARE_FOLDER = "spare"


def state_files(folder: Path) -> list[Path]:
    """The guarded files of a member's folder, other than segments."""
    patterns = (f"{LEDGER_FOLDER}/*", f"{LEDGER_FOLDER}/cache/*", f"{SPARE_FOLDER}/*")
    found = (path for pattern in patterns for path in folder.glob(pattern) if not path.suffix)
    return sorted(path for path in found if path.name != "ring" and path.is_file())


def is_sound_on_card(path: Path) -> bool:
    durable.forget_cached(path)
    try:
        if path.name == "ring":
            return all(is_sound(number, page) for number, page in enumerate(read_pages(path)))
        return not damaged_pages(path)
    except FileNotFoundError:
        return False


def mend_state_files(folder: Path) -> list[str]:
    """One that parity cannot repair is removed: each can be rebuilt, or done without."""
    incidents = []
    for path in state_files(folder):
        if damaged_pages(path):
            copy = set_aside(folder, path.name, b"".join(read_pages(path)))
            try:
                durable.write_file(path, guard(read_guarded(path)))
                outcome = "Its parity has repaired it"
            except Damaged:
                durable.remove(path)
                outcome = "It will be made anew"
            incidents.append(f"{path} was damaged. {outcome}, and the old file is in {copy}.")
    return incidents
