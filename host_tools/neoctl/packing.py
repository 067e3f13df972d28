"""Chooses what of a member's folder is state, and copies it into a backup while others write to it."""

import os
import stat
import tarfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, Literal, cast

from filelock import FileLock

from agent_neo.identity.credentials import Machine, is_members
from agent_neo.runtime import durable
from agent_neo.runtime.errors import BadInput, NeoError
from neoctl.vault import MAGIC, PIECE_BYTES, Decrypter, Encrypter

ATTEMPTS_MAX = 8
DEPTH_MAX = 64

_REREADS_MAX = 100
#: Within a member's folder. These are true only of one disk, one board or one run.
_NOT_STATE = {
    *("ledger/cache/catalog", "ledger/epoch", "ledger/anchor", "sim/serial-number", "sim/led"),
    *("notebook", "helper.sock", "slots", "releases"),
    *("ledger.lock", "enrolment.lock", "locks", "neod.pid", "broker", "lost+found"),
}
#: A member deletes or "mends" what it does not expect in these.
_MANAGED = ("ledger", "spare", "blobs", "damaged")
#: Records before the blobs that they name. The ring before the segments, which have all that it held if it
#: is sealed meanwhile. Both before the notes, which are saved before the gaps that they explain.
_FIRST = {"": ("ledger",), "ledger/": ("ring", "sealed")}
_SEALED = "ledger/sealed/"


@dataclass
class Contents:
    files: int = 0
    size_bytes: int = 0
    remarks: list[str] = field(default_factory=list)


class _Changed(Exception):
    """The copy so far does not fit what is left to copy."""


class _Vanished(_Changed):
    pass


def require_free(path: Path, folder: Path) -> None:
    if os.path.lexists(path):
        raise _taken(path)
    if not path.parent.is_dir():  # making it could hide that a disk is not mounted
        raise BadInput(f"There is no folder {path.parent}. Make it, or put the backup elsewhere.")
    for name in _MANAGED:
        if Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder / name)):
            raise BadInput(f"Agent Neo tidies {folder / name}, so a backup would not last. Put it elsewhere.")


def pack(folder: Path, role: Machine, path: Path, passphrase: str) -> Contents:
    for _ in range(ATTEMPTS_MAX):
        try:
            with durable.writing(path, replace=False) as write:
                encrypter = Encrypter(write, passphrase, role)
                with tar_stream(encrypter, "w|") as tar:
                    packer = _Packer(tar, folder)
                    packer.add_children(folder, folder, ())
                encrypter.finish()
            return packer.contents
        except _Changed as changed:
            restless = changed.args[0]
        except FileExistsError:
            raise _taken(path) from None
        except OSError as error:
            raise NeoError(f"{path} cannot be written: {error.strerror}. Put it elsewhere.") from None
    raise NeoError(f"{restless} kept changing while it was copied. Stop what writes to it, and try again.")


class _Packer:
    """`home` is the nearest member's folder: a fleet's may hold its nodes'."""

    def __init__(self, tar: tarfile.TarFile, root: Path) -> None:
        self.contents = Contents()
        self._tar = tar
        self._root = root

    def add_children(self, folder: Path, home: Path, above: tuple[Path, ...]) -> None:
        if len(above) >= DEPTH_MAX:
            raise NeoError(f"{folder} lies {DEPTH_MAX} folders deep. Move it, and try again.")
        above = (*above, folder.resolve())
        with _reading(folder):
            home = folder if is_members(folder) else home
        within = "".join(f"{part}/" for part in folder.relative_to(home).parts)
        with _hosts_lock(home) if within == "ledger/" else nullcontext():
            # Tried even if not listed: the first seal makes `sealed`, perhaps just before the ring is read.
            first = _FIRST.get(within, ())
            for name in first:
                self._add(folder / name, within + name, home, above)
            for name in _names(folder, is_steady=within == _SEALED):
                is_state = within + name not in _NOT_STATE and not name.endswith(durable.UNFINISHED_SUFFIX)
                if is_state and name not in first:
                    self._add(folder / name, within + name, home, above)

    def _add(self, path: Path, place: str, home: Path, above: tuple[Path, ...]) -> None:
        try:
            with _reading(path):
                status = path.lstat()
                if stat.S_ISLNK(status.st_mode):
                    if not self._may_follow(path, above):
                        return
                    status = path.stat()
            if stat.S_ISDIR(status.st_mode):
                self._put(path, status, None)
                self.add_children(path, home, above)
            elif stat.S_ISREG(status.st_mode):
                self._add_file(path, place)
        except _Vanished:
            # Anything else, such as an evicted blob, is simply no longer state.
            if place.startswith(_SEALED):
                raise _Changed(path.parent) from None

    def _may_follow(self, link: Path, above: tuple[Path, ...]) -> bool:
        target = Path(os.path.realpath(link))
        if not link.exists():
            raise NeoError(
                f"{link} is a link to {target}, which is not there. Mount that, or remove the link."
            )
        if any(folder.is_relative_to(target) for folder in above):
            self.contents.remarks.append(f"Left out {link}, a link to a folder that it lies in.")
            return False
        self.contents.remarks.append(f"Followed the link {link}: {target} is saved in its place.")
        return True

    def _add_file(self, path: Path, place: str) -> None:
        with _reading(path):
            file = path.open("rb")
        with file:
            source: BinaryIO = file
            with _reading(path):
                status = os.fstat(file.fileno())
                size_bytes = status.st_size
                if place == "ledger/ring":  # the one file that is written in place
                    ring = _steady(path, path.read_bytes)
                    source, size_bytes = BytesIO(ring), len(ring)
                elif place.partition("/")[0] not in _MANAGED and file.peek().startswith(MAGIC):
                    self.contents.remarks.append(f"Left out {path}, which is itself a backup.")
                    return
            self._put(path, status, _Source(path, source, size_bytes))
        self.contents.files += 1
        self.contents.size_bytes += size_bytes

    def _put(self, path: Path, status: os.stat_result, source: _Source | None) -> None:
        entry = tarfile.TarInfo(path.relative_to(self._root).as_posix())
        entry.mtime = int(status.st_mtime)  # blobs are evicted by age
        if source:
            entry.mode, entry.size = 0o600, source.size_bytes
        else:
            entry.mode, entry.type = 0o700, tarfile.DIRTYPE
        self._tar.addfile(entry, source)
        forget_entries(self._tar)


@dataclass
class _Source:
    path: Path
    file: BinaryIO
    size_bytes: int

    def read(self, size: int = -1) -> bytes:
        with _reading(self.path):
            data = self.file.read(size)
        if len(data) < size:
            raise _Changed(self.path)
        return data


def tar_stream(vault: Encrypter | Decrypter, mode: Literal["w|", "r|"]) -> tarfile.TarFile:
    stream = cast(BinaryIO, vault)  # it needs only `write`, or `read`
    tar = tarfile.open(fileobj=stream, mode=mode, bufsize=PIECE_BYTES, encoding="utf-8")  # noqa: SIM115
    tar.copybufsize = PIECE_BYTES  # type: ignore[attr-defined]
    return tar


def forget_entries(tar: tarfile.TarFile) -> None:
    """Even as a stream, a tar file remembers every entry that is added to it."""
    tar.members.clear()  # type: ignore[attr-defined]


def _names(folder: Path, *, is_steady: bool) -> list[str]:
    def listing() -> list[str]:
        return sorted(os.listdir(folder))

    with _reading(folder):
        # One listing, made during a merge, could miss both the old segments and the new.
        return _steady(folder, listing) if is_steady else listing()


def _steady[T](path: Path, read: Callable[[], T]) -> T:
    """What two reads in a row agree on."""
    before = read()
    for _ in range(_REREADS_MAX):
        if (now := read()) == before:
            return now
        before = now
    raise _Changed(path)


@contextmanager
def _hosts_lock(home: Path) -> Iterator[None]:
    """A running node takes no lock, and on a read-only disk none can be had. The order of copying serves."""
    with ExitStack() as held:
        with suppress(OSError):
            if (home / "ledger.lock").exists():
                held.enter_context(FileLock(home / "ledger.lock", mode=0o600))
        yield


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """So that a failure to read is not taken for a failure to write."""
    try:
        yield
    except FileNotFoundError:
        raise _Vanished(path) from None
    except OSError as error:
        raise NeoError(f"{path} cannot be read: {error.strerror}. Mend or move it, and try again.") from None


def _taken(path: Path) -> NeoError:
    return NeoError(f"{path} exists already, and a backup never overwrites. Choose another name.")
