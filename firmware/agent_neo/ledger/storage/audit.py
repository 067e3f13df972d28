"""Looks for damage that nothing has stumbled on yet, and mends the small files that can mend themselves."""

from contextlib import suppress
from pathlib import Path

from agent_neo.identity.credentials import MEMBER_FILE, Credentials
from agent_neo.ledger.epoch import Epoch
from agent_neo.ledger.storage.ring import Ring
from agent_neo.runtime import durable
from agent_neo.runtime.aside import set_aside
from agent_neo.runtime.errors import Damaged, NeoError
from agent_neo.runtime.guarded import (
    GuardedFile,
    damaged_pages,
    guard,
    join_pages,
    read_guarded,
    read_pages,
    save_state,
)

LEDGER_FOLDER = "ledger"
SPARE_FOLDER = "spare"


def state_files(folder: Path) -> list[Path]:
    """The guarded files of a member's folder, other than segments."""
    patterns = (f"{LEDGER_FOLDER}/*", f"{LEDGER_FOLDER}/cache/*", f"{SPARE_FOLDER}/*")
    found = (path for pattern in patterns for path in folder.glob(pattern) if not path.suffix)
    return sorted(path for path in found if path.name != "ring" and path.is_file())


def missing_state_files(folder: Path) -> list[Path]:
    """Each is made before the file that it is paired with here, so that its loss shows."""
    ledger = folder / LEDGER_FOLDER
    implied_by = {
        ledger / "notes": ledger / "ring",
        ledger / "anchor": ledger / "epoch",
        folder / SPARE_FOLDER / "fleet": ledger / "ring",
        folder / SPARE_FOLDER / "identity": folder / MEMBER_FILE,  # but for this, which comes just after
    }
    return [path for path, sign in implied_by.items() if sign.exists() and not path.exists()]


def require_known_versions(folder: Path) -> None:
    for path in state_files(folder):
        with suppress(Damaged, FileNotFoundError):
            GuardedFile(path).close()


def is_sound_on_card(path: Path) -> bool:
    durable.forget_cached(path)
    try:
        if path.name == "ring":
            pages = read_pages(path)
            return Ring.found_in(path, pages, 0).is_whole(pages)
        return not damaged_pages(path)
    except OSError:
        return False


def mend_state_files(folder: Path) -> list[str]:
    """One that parity cannot repair is removed: each can be rebuilt, or done without."""
    incidents, missing = [], missing_state_files(folder)
    for path in state_files(folder):
        if damaged_pages(path):
            copy = set_aside(folder, path.name, join_pages(read_pages(path)))
            try:
                durable.write_file(path, guard(read_guarded(path)))
                outcome = "Its parity has repaired it"
            except Damaged:
                durable.remove(path)
                outcome = "It will be made anew"
            incidents.append(f"{path} was damaged. {outcome}, and the old file is in {copy}.")
    _make_anew(folder)
    remade = set(missing) - set(missing_state_files(folder))
    return incidents + [f"{path} had vanished, and will be made anew." for path in sorted(remade)]


def _make_anew(folder: Path) -> None:
    """Notes and the spare fleet logs start empty, and are filled when they are next saved."""
    for path in (folder / LEDGER_FOLDER / "notes", folder / SPARE_FOLDER / "fleet"):
        if not path.exists():
            save_state(path, [])
    for path in missing_state_files(folder):
        if path.name == "anchor":
            Epoch(path.parent).abandon()
        elif path.name == "identity":
            with suppress(NeoError):
                credentials = Credentials.load(folder)
                credentials.tls(server=False)  # a damaged key must not become the spare
                credentials.save(credentials.chain_file.read_bytes(), credentials.root_file.read_bytes())
