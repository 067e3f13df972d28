"""A duty's folder. Another user fills it, so no link in it is followed: one could lead to the node's keys.

Everything here waits for the card, and belongs in a thread.
"""

import errno
import os
import shutil
import stat
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

#: Where files go once they leave the backlog. Neither is searched.
CLASSIFIED, UNCLASSIFIED = b"classified", b"unclassified"
_DEPTH_MAX = 8


class File(NamedTuple):
    path: bytes
    size_bytes: int
    modified_ns: int


class Changed(OSError):
    """The file is gone, or no longer as it was listed."""


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._turn = threading.Lock()
        self._cleared = 0  # the files that the node took away, which must not look like the duty's doing

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.path).free

    def fingerprint(self) -> int:
        """Changes when the duty writes."""
        with self._turn:
            return self._cleared + sum(map(hash, self.files()))

    def files(self) -> Iterator[File]:
        with self._opened([]) as top:
            yield from _walk(top, ())

    def read(self, file: File, offset: int = 0, count: int | None = None) -> bytes:
        *folders, name = file.path.split(b"/")
        try:
            with self._opened(folders) as parent, _open(name, os.O_NONBLOCK, parent) as descriptor:
                data = os.pread(descriptor, file.size_bytes if count is None else count, offset)
                if _listed(file.path, os.fstat(descriptor)) == file:
                    return data
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ELOOP, errno.ENOTDIR):
                raise
        raise Changed

    def clear(self, files: Iterable[File], into: tuple[bytes, ...] | None) -> int:
        """Moves those that are still as listed, or with nowhere to go, deletes them. Returns how many."""
        count = 0
        for file in files:
            *folders, name = file.path.split(b"/")
            with self._turn, suppress(FileNotFoundError), self._opened(folders) as parent:
                if _listed(file.path, os.stat(name, dir_fd=parent, follow_symlinks=False)) == file:
                    if into is None:
                        os.unlink(name, dir_fd=parent)
                    else:
                        with self._opened([*into, *folders], make=True) as new_parent:
                            os.rename(name, name, src_dir_fd=parent, dst_dir_fd=new_parent)
                    self._cleared += hash(file)
                    count += 1
        return count

    @contextmanager
    def _opened(self, folders: Iterable[bytes], *, make: bool = False) -> Iterator[int]:
        with ExitStack() as stack:
            parent = stack.enter_context(_open(bytes(self.path), os.O_DIRECTORY, None))
            for name in folders:
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=parent)
                parent = stack.enter_context(_open(name, os.O_DIRECTORY, parent))
            yield parent


@contextmanager
def _open(name: bytes, flags: int, parent: int | None) -> Iterator[int]:
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | flags, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _listed(path: bytes, status: os.stat_result) -> File | None:
    is_plain = stat.S_ISREG(status.st_mode) and status.st_nlink == 1
    return File(path, status.st_size, status.st_mtime_ns) if is_plain else None


def _walk(folder: int, above: tuple[bytes, ...]) -> Iterator[File]:
    with os.scandir(folder) as entries:
        for entry in entries:
            path = (*above, os.fsencode(entry.name))
            with suppress(OSError):  # the duty may be renaming it
                if not entry.is_dir(follow_symlinks=False):
                    if file := _listed(b"/".join(path), entry.stat(follow_symlinks=False)):
                        yield file
                elif len(path) < _DEPTH_MAX and path[0] not in (CLASSIFIED, UNCLASSIFIED):
                    with _open(path[-1], os.O_DIRECTORY, folder) as inner:
                        yield from _walk(inner, path)
