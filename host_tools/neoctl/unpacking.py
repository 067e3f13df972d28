"""Fills an empty folder from a backup: with all of it, or with nothing."""

import os
import shutil
import sys
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from agent_neo.housekeeping.restored import mark_restored
from agent_neo.identity.credentials import MEMBER_FILE, Credentials, is_members, mend_credentials
from agent_neo.ledger.storage.audit import SPARE_FOLDER
from agent_neo.runtime import durable
from agent_neo.runtime.errors import NeoError
from neoctl.packing import DEPTH_MAX, Contents, forget_entries, tar_stream
from neoctl.vault import PIECE_BYTES, Decrypter

# Inside the target, which may be a mount point, or lie in a folder that is not ours to write.
_WORKSHOP = "restore" + durable.UNFINISHED_SUFFIX


def require_empty(target: Path) -> None:
    """What a killed restore left does not count."""
    if os.path.lexists(target) and (not target.is_dir() or set(os.listdir(target)) - {_WORKSHOP}):
        raise NeoError(
            f"{target} is not an empty folder, and a restore never overwrites. Move it, or choose another."
        )


def unpack(backup: Decrypter, target: Path) -> tuple[Contents, list[Path]]:
    """Also returns the nodes' folders, which are marked so that each may take a new board."""
    try:
        with _staged(target) as stage:
            contents, folders = _extract(backup, stage)
            backup.finish()
            if not is_members(stage):
                raise backup.damaged("holds no member's folder")
            nodes = [folder for folder in (stage, *folders) if _is_nodes(folder)]
            for node in nodes:
                mark_restored(node)
    except OSError as error:
        raise NeoError(f"{target} cannot be written: {error.strerror}. Nothing was restored.") from None
    return contents, [target / node.relative_to(stage) for node in nodes]


def _extract(backup: Decrypter, stage: Path) -> tuple[Contents, list[Path]]:
    """Not `extractall`, which makes links and devices, trusts modes, and syncs nothing."""
    contents, folders = Contents(), []
    try:
        with tar_stream(backup, "r|") as tar:
            while entry := tar.next():
                forget_entries(tar)
                path = _place_for(entry, stage)
                if path is None:
                    raise backup.damaged(f"holds {entry.name[:200]!r}, which cannot be restored safely here")
                if entry.isdir():
                    durable.make_folder(path)
                    folders.append(path)
                    continue
                source = tar.extractfile(entry)
                assert source
                with durable.writing(path) as write:
                    while piece := source.read(PIECE_BYTES):
                        write(piece)
                os.utime(path, (entry.mtime, entry.mtime))
                contents.files += 1
                contents.size_bytes += entry.size
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        raise backup.damaged(f"does not hold a sound archive ({error})") from None
    return contents, folders


def _place_for(entry: tarfile.TarInfo, stage: Path) -> Path | None:
    """No link is ever made, so a path of plain names stays inside."""
    parts = entry.name.split("/")
    if not (entry.isdir() or entry.isreg()) or len(parts) > DEPTH_MAX or not all(map(_is_plain, parts)):
        return None
    path = stage.joinpath(*parts)
    return None if os.path.lexists(path) else path  # two names may be one where case is ignored


def _is_plain(name: str) -> bool:
    if sys.platform == "win32" and (set(name) & set("\\:") or name[-1:] in ". " or Path(name).is_reserved()):
        return False
    return name not in ("", ".", "..")


def _is_nodes(folder: Path) -> bool:
    if not is_members(folder):
        return False
    with suppress(NeoError):  # one broken folder must not cost the rest
        mend_credentials(folder)
        return Credentials.load(folder).role == "node"
    return False


@contextmanager
def _staged(target: Path) -> Iterator[Path]:
    """A folder to fill. What it holds moves into `target` if all goes well, and is deleted if not."""
    workshop = target / _WORKSHOP
    stage = workshop / "files"
    with ExitStack() as undo, ExitStack() as cleanup:
        for folder in reversed([folder for folder in (workshop, *workshop.parents) if not folder.exists()]):
            undo.callback(_remove_if_empty, folder)
        durable.make_folder(workshop)
        lock = FileLock(workshop / "lock", mode=0o600, blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise NeoError(f"Another command is restoring into {target}. Wait for it.") from None
        cleanup.callback(shutil.rmtree, workshop, ignore_errors=True)
        cleanup.callback(lock.release)
        require_empty(target)  # again: there was time to fill it while the passphrase was typed
        shutil.rmtree(stage, ignore_errors=True)
        durable.make_folder(stage)
        yield stage
        require_empty(target)
        with suppress(PermissionError):  # a mount point may be another user's
            target.chmod(0o700)
        # Either of the last two makes the folder a member's, so all else must be durable before them.
        for name in sorted(os.listdir(stage), key=lambda name: name in (SPARE_FOLDER, MEMBER_FILE)):
            undo.callback(_remove, target / name)
            os.rename(stage / name, target / name)
            durable.sync_folder(target)
        undo.pop_all()


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
